"""Read a checkpoint's saved processors without building them, and check their statistics."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from vla_robust.core.files import read_json
from vla_robust.core.normalisation import NEEDED_STATISTICS, under_feature_names
from vla_robust.core.observation import ACTION, STATE
from vla_robust.errors import InputError

PREPROCESSOR = "policy_preprocessor.json"
POSTPROCESSOR = "policy_postprocessor.json"


@dataclass(frozen=True)
class SavedProcessor:
    file: Path
    steps: list[dict[str, Any]]

    @classmethod
    def read(cls, file: Path) -> "SavedProcessor":
        if not file.is_file():
            raise InputError(
                f"{file.parent} has no {file.name}, so its normalisation statistics are missing. Copy the "
                "whole folder again. If it predates LeRobot's processors, convert it with "
                "`python -m lerobot.processor.migrate_policy_normalization --pretrained-path FOLDER`."
            )
        return cls(file, read_json(file).get("steps", []))

    def step(self, name: str) -> dict[str, Any]:
        """The saved step of this registered name, or an empty one. A type may subclass a normaliser."""
        steps = [step for step in self.steps if step.get("registry_name") == name]
        if name.endswith("normalizer_processor"):
            steps += [step for step in self.steps if {"features", "norm_map"} <= {*step.get("config", ())}]
        return steps[0] if steps else {"config": {}}

    @property
    def rename_map(self) -> dict[str, str]:
        return self.step("rename_observations_processor")["config"].get("rename_map") or {}

    def statistics(self, name: str) -> dict[str, Tensor]:
        """`feature.statistic` to its values, for the step `name`."""
        if "state_file" not in self.step(name):
            return {}
        file = self.file.parent / self.step(name)["state_file"]
        try:
            return under_feature_names(load_file(file), self.step(name)["config"].get("features", {}))
        except (OSError, SafetensorError) as error:
            raise InputError(
                f"Cannot read the normalisation statistics {file}: {error}. "
                "Copy or download the policy again."
            ) from error

    def measured_width(self, key: str) -> int | None:
        """How many entries `key` had in the training data, whether or not it is normalised."""
        mean = self.statistics("normalizer_processor").get(f"{key}.mean")
        return None if mean is None else mean.numel()

    def width(self, name: str, key: str, kind: str, mode: str) -> int | None:
        """How many entries the step `name` normalises for `key`; None if `mode` asks for no normalising.

        LeRobot passes a feature through unchanged when its statistics are missing, so we look first.
        """
        config, statistics = self.step(name)["config"], self.statistics(name)
        mode = config.get("norm_map", {}).get(kind, mode)
        needed = [f"{key}.{statistic}" for statistic in NEEDED_STATISTICS[mode]]
        if not needed:
            return None
        if key not in config.get("features", {}) or any(entry not in statistics for entry in needed):
            found = sorted({entry.rpartition(".")[0] for entry in statistics})
            if kind == "VISUAL" and any(self.rename_map.get(other) == key for other in found):
                return None  # Older releases did not rename the statistics, and so trained on plain pixels.
            advice = (
                "If it was trained without them, set VISUAL to IDENTITY in the norm_map of that file."
                if kind == "VISUAL"
                else "A base model has none for your robot: fine-tune it with `lerobot-train` first, "
                "and use the result."
            )
            raise InputError(
                f"{self.file} has no normalisation statistics {' and '.join(needed)} (it has them for: "
                f"{', '.join(found) or 'nothing'}), so the policy would act on the wrong scale. {advice}"
            )
        if not all(torch.isfinite(statistics[entry]).all() for entry in needed):
            raise InputError(
                f"The normalisation statistics of {key} in {self.file} are not finite. "
                "Use a checkpoint that was trained on data with valid statistics."
            )
        return statistics[needed[0]].numel()


def declared_width(config: Any, key: str) -> int | None:
    feature = (config.input_features | config.output_features).get(key)
    return feature.shape[0] if feature else None


def saved_widths(
    config: Any,
    pre: SavedProcessor,
    post: SavedProcessor,
    cameras: Collection[str],
    pads_state: bool,
    own_steps: bool = False,
) -> tuple[int, int]:
    """The widths of the state and the action, after checking the statistics of every feature.

    With `own_steps`, other steps may normalise a feature, or give it another width before the normaliser.
    """
    folder = pre.file.parent

    def width(processor: SavedProcessor, step: str, key: str, kind: str) -> int | None:
        mode = getattr(config, "normalization_mapping", {}).get(kind)
        listed = processor.step(step)["config"].get("features", {}).get(key)
        if own_steps and not listed:
            return None
        found = processor.width(step, key, kind, mode.value if mode else "IDENTITY")
        rearranged = own_steps and listed["shape"][0] != declared_width(config, key)
        return declared_width(config, key) if rearranged else found

    for key in cameras:
        width(pre, "normalizer_processor", key, "VISUAL")
    state, action_dim = config.robot_state_feature, config.action_feature.shape[0]
    # Fine-tunes also keep their base model's declared state width. The statistics have the true one.
    normalised = width(pre, "normalizer_processor", STATE, "STATE") if state else None
    state_dim = normalised or pre.measured_width(STATE) or state.shape[0]
    widths = [
        (STATE, state_dim, state_dim if pads_state or not state else state.shape[0]),
        (ACTION, width(pre, "normalizer_processor", ACTION, "ACTION"), action_dim),
        (ACTION, width(post, "unnormalizer_processor", ACTION, "ACTION"), action_dim),
    ]
    for key, found, expected in widths:
        if found not in (None, expected):
            raise InputError(
                f"The policy {folder} declares {expected} entries for {key}, but its statistics have "
                f"{found}. Use the config and the processors of one and the same checkpoint."
            )
    return state_dim, action_dim
