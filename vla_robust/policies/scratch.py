"""A policy that has yet to be trained, shaped and normalised for a dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.utils.constants import ACTION, IMAGENET_STATS, OBS_IMAGES, OBS_PREFIX, OBS_STATE

from vla_robust.core.normalisation import NEEDED_STATISTICS
from vla_robust.core.seeding import keyed_seed
from vla_robust.data.finding import Location
from vla_robust.data.source import DatasetSource, open_dataset
from vla_robust.errors import InputError, first_line
from vla_robust.policies.base import Policy
from vla_robust.policies.cameras import UNUSED, bind_cameras
from vla_robust.policies.checkpoint.contract import Contract
from vla_robust.policies.families import family_class

STD_FLOOR = 1e-4
_AROUND = np.array([[-STD_FLOOR], [STD_FLOOR]])
_MOST_GAPS = 100
"""An entry whose range is this many times the gap between its quantiles is scaled by its range."""
_PIXELS = {
    **{name: np.array(values) for name, values in IMAGENET_STATS.items()},
    **{name: np.zeros((3, 1, 1)) for name in ("min", "q01", "q10")},
    **{name: np.ones((3, 1, 1)) for name in ("max", "q99", "q90")},
}
"""For a camera without statistics, or with a deviation of 0. `lerobot-train` too takes ImageNet's."""


def new_policy(
    family: str,
    metadata: Any,
    settings: Mapping[str, Any] | None = None,
    *,
    cameras: Mapping[str, str] | None = None,
    seed: int = 0,
) -> Policy:
    """Start a policy for a dataset: a folder, a Hub name, an opened one or its `LeRobotDatasetMetadata`.

    `settings` override entries of the family's LeRobot config. SmolVLA gets its pretrained backbone
    and a fresh expert. π0, π0.5 and GR00T get all the weights of their base models.
    """
    dataset = _as_source(metadata)
    config, contract, bound = plan_policy(family, dataset, settings, cameras)
    adapter = family_class(family, settings)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(keyed_seed(seed, "weights"))
        model = adapter.build(config, pretrained_backbone=True)
    stored_as = {contract.slots[name]: key for name, key in bound.items()}
    modes = {kind: mode.value for kind, mode in getattr(config, "normalization_mapping", {}).items()}
    statistics = {
        key: _statistics(
            dataset,
            stored_as.get(key, key),
            NEEDED_STATISTICS[modes.get(feature.type.value, "IDENTITY")],
        )
        for key, feature in (config.input_features | config.output_features).items()
    }
    try:
        pre, post = adapter.new_processors(model, statistics, _as_metadata(dataset, config, statistics))
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"Cannot make the new {family} policy's processors ({first_line(error)}). Check its config "
            "against the dataset. For a gated tokenizer, accept its licence and run `hf auth login`."
        ) from error
    return adapter(model, pre, post, contract).float().eval()


def new_config(family: str, settings: Mapping[str, Any] | None) -> Any:
    """As yet without the features of a dataset."""
    adapter = family_class(family, settings)
    entries = dict(settings or {})
    if isinstance(entries.get("chunk_size"), int) and getattr(adapter.config_class, "n_action_steps", None):
        entries.setdefault("n_action_steps", min(entries["chunk_size"], adapter.config_class.n_action_steps))
    for name in ("vlm_model_name", "base_model_path"):  # The export reopens them, from any directory.
        if entries.get(name) and Path(entries[name]).expanduser().is_dir():
            entries[name] = str(Path(entries[name]).expanduser().resolve())
    return adapter.configure(entries, origin=f"the config of the new {family} policy")


def plan_policy(
    family: str, dataset: DatasetSource, settings: Mapping[str, Any] | None, cameras: Mapping[str, str] | None
) -> tuple[Any, Contract, dict[str, str]]:
    """The config, the contract and the dataset's cameras of `new_policy`, checked, without a model."""
    adapter = family_class(family, settings)
    config = new_config(family, settings)

    bound = bind_cameras(dataset.cameras, cameras, owner="the dataset")
    bound = {camera: key for camera, key in bound.items() if not camera.startswith(UNUSED)}
    if not bound:
        raise InputError(f"The dataset {dataset} has no camera to train on. Record one with cameras.")
    # LeRobot's processors drop any key that is no observation's, as openpi's `image`.
    slots = {
        camera: key if key.startswith(OBS_PREFIX) else f"{OBS_IMAGES}.{key}" for camera, key in bound.items()
    }
    config.input_features = {
        slots[camera]: PolicyFeature(FeatureType.VISUAL, (3, *dataset.frame_shape(key)[:2]))
        for camera, key in bound.items()
    } | {OBS_STATE: PolicyFeature(FeatureType.STATE, (dataset.width(OBS_STATE),))}
    config.output_features = {ACTION: PolicyFeature(FeatureType.ACTION, (dataset.width(ACTION),))}
    for what, feature in (("state", config.robot_state_feature), ("action", config.action_feature)):
        width, limit = feature.shape[0], getattr(config, f"max_{what}_dim", None)
        if limit and width > limit:
            raise InputError(
                f"The dataset's {what} has {width} entries, more than the {family} policy's "
                f"max_{what}_dim={limit}. Raise that entry of its config, if its base model allows."
            )
    try:
        adapter.check_features(config)
    except ValueError as error:
        raise InputError(f"A new {family} policy cannot take the dataset {dataset}. {error}") from error
    return config, Contract(slots, dataset.names(ACTION)), bound


def _as_source(metadata: Any) -> DatasetSource:
    """LeRobot's metadata brings its statistics along, which a caller may have changed."""
    if isinstance(metadata, str | Path | DatasetSource):
        return open_dataset(metadata)
    root = Path(metadata.root)
    dataset = DatasetSource(Location(root, None if (root / "data").is_dir() else metadata.repo_id))
    dataset.meta = replace(dataset.meta, stats=metadata.stats or {})
    return dataset


def _statistics(dataset: DatasetSource, key: str, needed: Sequence[str]) -> dict[str, Any]:
    """LeRobot would divide an entry that hardly varies by 1e-8, and so blow up its smallest move."""
    stats = dataset.stored_statistics(key)
    if key not in (OBS_STATE, ACTION):
        usable = stats.keys() >= {*needed} and np.min(stats.get("std", 1)) >= STD_FLOOR
        return stats if usable else stats | _PIXELS
    if not stats.keys() >= {"mean", "std", "min", "max", *needed}:
        stats = dataset.statistics(key)
    stats["std"] = np.maximum(stats["std"], STD_FLOOR)
    if needed and "std" not in needed:
        ends, extremes = (np.array([stats[name] for name in names]) for names in (needed, ("min", "max")))
        gap = ends[1] - ends[0]
        ends = np.where(gap * _MOST_GAPS < extremes[1] - extremes[0], extremes, ends)
        ends = np.where(ends[1] - ends[0] < 2 * STD_FLOOR, ends.mean(axis=0) + _AROUND, ends)
        stats |= zip(needed, ends, strict=True)
    return stats


def _as_metadata(dataset: DatasetSource, config: Any, statistics: dict[str, Any]) -> Any:
    """What LeRobot's processors read of a `LeRobotDatasetMetadata`, under the policy's keys."""
    features: dict[str, Any] = {key: {"dtype": "video"} for key in config.image_features}
    for key in (OBS_STATE, ACTION):
        names = dataset.names(key)
        features[key] = {"dtype": "float32", "shape": (dataset.width(key),), "names": names and list(names)}
    repo, fps = dataset.location.repo or "local/dataset", dataset.meta.info.fps
    return SimpleNamespace(features=features, stats=statistics, repo_id=repo, root=dataset.root, fps=fps)
