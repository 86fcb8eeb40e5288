"""How a checkpoint was trained, as far as is needed to tell the seeds of one recipe from other policies."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

from vla_robust.core.files import MANIFEST, read_json
from vla_robust.core.seeding import keyed_seed
from vla_robust.errors import InputError

_PLACES = ("output_dir", "job_name", "resume", "checkpoint_path", "wandb", "trackio", "job", "repo_id")
"""The settings of `lerobot-train` that differ between seeds and change no weight."""


class Training(TypedDict):
    recipe: str | None
    seed: int
    setup: str
    """A digest of all that decided the weights, but for the seed."""


def describe_training(policy: Path) -> Training | None:
    """For a policy that still lies where `fit` or `lerobot-train` wrote it."""
    policy = policy.resolve()
    try:
        if policy.name == "pretrained_model" and policy.parent.name.isdigit():
            settings = _without_places(read_json(policy / "train_config.json"))
            return _training(None, settings, int(policy.parent.name))
        if policy.name == "policy":
            # DART keeps its two fine-tunes in folders of their own.
            stage = policy.parent.name if not (policy.parent / MANIFEST).exists() else ""
            manifest = read_json(policy.parents[bool(stage)] / MANIFEST)
            if manifest["kind"] == "fit" and stage in ("", "source", "target"):
                recipe = "one_shot" if stage else manifest.get("recipe")
                return _training(recipe, manifest["settings"], stage, manifest.get("code"))
    except (InputError, KeyError, TypeError):  # Another program's files, so nothing is known.
        pass
    return None


def policy_names(training: Mapping[str, Training | None]) -> list[str]:
    """By which `labels` can reach these policies: their own, and their recipes'."""
    return [*training, *(each["recipe"] for each in training.values() if each and each["recipe"])]


def _training(recipe: str | None, settings: dict[str, Any], *more: Any) -> Training:
    setup = json.dumps([settings | {"seed": None}, *more], sort_keys=True)
    return Training(recipe=recipe, seed=int(settings["seed"]), setup=f"{keyed_seed(setup):x}")


def _without_places(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _without_places(value) if name == "policy" else value
        for name, value in settings.items()
        if name not in _PLACES
    }
