"""A LeRobot policy's weights on disk, as both the loader and the arithmetic read them."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from vla_robust.core.files import read_json
from vla_robust.errors import InputError

WEIGHTS = "model.safetensors"
ADAPTER_CONFIG = "adapter_config.json"
OLD_STATISTICS = ("normalize_inputs.", "normalize_targets.", "unnormalize_outputs.")
"""Before LeRobot had processors, it kept the statistics among the weights. Nothing reads those now."""


def is_adapter(folder: Path) -> bool:
    """Whether it is a PEFT adapter. Where whole weights lie beside one, `use_peft` decides, as in LeRobot."""
    if not (folder / ADAPTER_CONFIG).is_file():
        return False
    return not any(folder.glob(f"{WEIGHTS}*")) or bool(read_json(folder / "config.json").get("use_peft"))


def weight_files(folder: Path) -> list[Path]:
    """The single weights file, or the shards that its index lists. Each is whole."""
    index = folder / f"{WEIGHTS}.index.json"
    if (folder / WEIGHTS).is_file():
        files = [folder / WEIGHTS]
    elif index.is_file():
        files = [folder / Path(name).name for name in sorted({*read_json(index)["weight_map"].values()})]
    elif (folder / ADAPTER_CONFIG).is_file():
        raise InputError(
            f"{folder} holds a PEFT adapter, and whole weights are needed here. "
            "`export_policy(load_policy(ADAPTER), FOLDER)` of vla_robust.policies writes them."
        )
    elif (folder / "pytorch_model_fsdp_0").is_dir():
        raise InputError(
            f"{folder} has its weights only as the shards of a distributed training. "
            f"Join them with `lerobot-convert-dcp --checkpoint_dir={folder}`."
        )
    else:
        raise InputError(f"{folder} has no weights: {WEIGHTS} is missing. Copy or download the policy again.")
    for file in files:
        try:
            with safe_open(file, framework="pt"):
                pass
        except (OSError, SafetensorError) as error:
            raise InputError(
                f"Cannot read the weights {file}: {error}. The file may be cut short, or a Git LFS pointer. "
                "Copy or download it again."
            ) from error
    return files


def pi05_name(stored: str) -> str:
    """π0.5 checkpoints that were converted from openpi, or saved under transformers 4, use other names."""
    name = uncompiled_name(stored).removeprefix("model.")
    name = name.replace("vision_tower.vision_model.", "vision_tower.")
    return f"model.{name.replace('action_time_mlp_', 'time_mlp_')}"


def pi0_name(stored: str) -> str:
    return pi05_name(stored).replace("model.time_mlp_", "model.action_time_mlp_")


STORED_NAMES = {"pi0": pi0_name, "pi05": pi05_name}
"""For the types whose weights have had other names: from a stored name to today's."""


def uncompiled_name(stored: str) -> str:
    """A module that was compiled in training is saved under the name of its wrapper."""
    return stored.replace("_orig_mod.", "")


def all_finite(tensor: Tensor) -> bool:
    """By its extremes, which a NaN takes over. `isfinite` would need gigabytes for an embedding table."""
    if not tensor.is_floating_point() or not tensor.numel():
        return True
    return bool(torch.stack(tensor.aminmax()).isfinite().all())
