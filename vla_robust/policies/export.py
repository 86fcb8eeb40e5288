"""Save a policy as a plain LeRobot folder."""

import copy
import json
import shutil
from pathlib import Path

import torch

from vla_robust.core.atomic import atomic_folder
from vla_robust.core.files import read_json
from vla_robust.core.weight_files import all_finite
from vla_robust.errors import InputError
from vla_robust.policies.base import Policy
from vla_robust.policies.checkpoint.pipelines import steps_on
from vla_robust.policies.checkpoint.processors import POSTPROCESSOR, PREPROCESSOR
from vla_robust.policies.checkpoint.sources import CONFIG
from vla_robust.policies.lora import merged_weights

# Where the policy came from and where it was published say nothing true of the export.
_CLEARED = ("device", "pretrained_path", "pretrained_revision", "repo_id", "private")


def export_policy(policy: Policy, folder: str | Path) -> Path:
    """Write the config, the weights (LoRA merged) and both processors: all of them, or nothing."""
    folder = Path(folder).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is not empty. Export to a new folder.")
    weights = merged_weights(policy)
    if broken := [name for name, tensor in weights.items() if not all_finite(tensor)]:
        raise InputError(
            f"{len(broken)} weight tensors are not finite, such as {broken[0]}, so nothing was exported. "
            "Train again with a lower learning rate."
        )
    with atomic_folder(folder) as draft:
        policy.save_model(draft, weights)
        config = (
            read_json(draft / CONFIG) | dict.fromkeys(_CLEARED) | {"push_to_hub": False, "use_peft": False}
        )
        config.pop("discover_packages_path", None)  # An option of one LeRobot command, not of the policy.
        (draft / CONFIG).write_text(json.dumps(config, indent=4) + "\n")
        for name, processor in ((PREPROCESSOR, policy.preprocessor), (POSTPROCESSOR, policy.postprocessor)):
            portable = copy.copy(processor)
            portable.steps = steps_on(processor.steps, torch.device("cpu"))
            portable.save_pretrained(draft, config_filename=name)
        policy.contract.save(draft)
        for file in draft.glob("*.safetensors"):  # They are written for their owner alone.
            shutil.copymode(draft / CONFIG, file)
    return folder
