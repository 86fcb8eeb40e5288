"""Fill a model from safetensors files: every tensor, in the file's own precision, or an error."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from vla_robust.errors import InputError
from vla_robust.policies.sources import read_json

WEIGHTS = "model.safetensors"


def weight_files(folder: Path) -> list[Path]:
    """The single weights file, or the shards that its index lists. Each is whole."""
    index = folder / f"{WEIGHTS}.index.json"
    if (folder / WEIGHTS).is_file():
        files = [folder / WEIGHTS]
    elif index.is_file():
        files = [folder / Path(name).name for name in sorted({*read_json(index)["weight_map"].values()})]
    elif (folder / "adapter_config.json").is_file():
        raise InputError(
            f"{folder} holds a PEFT adapter, not whole weights. Merge it into its base policy with "
            "PEFT's `merge_and_unload`, save that beside the same processors, and give the new folder."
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


def load_weights(
    model: nn.Module,
    folder: Path,
    *,
    rename: Callable[[str], str] = str,
    stand_ins: Mapping[str, str] | None = None,
    widen: bool = False,
) -> None:
    """Replace each of the model's tensors with the stored one. Copying into it would round fp32 to bf16.

    Args:
        rename: from a stored name to the model's.
        stand_ins: for a tensor that may be missing, the name of one that then has its values.
        widen: where the model's tensor is the more precise, keep its type.
    """
    targets = model.state_dict(keep_vars=True)
    filled, unexpected, misshapen, broken = set(), [], [], []
    for file in weight_files(folder):
        with safe_open(file, framework="pt") as stored:
            for key in stored.offset_keys():
                name = rename(key)
                if name not in targets:
                    unexpected.append(name)
                    continue
                tensor, target = stored.get_tensor(key), targets[name]
                filled.add(id(target))  # Tied weights are stored under one of their names.
                if tensor.shape != target.shape:
                    misshapen.append(f"{name} is {tuple(tensor.shape)}, not {tuple(target.shape)}")
                elif not all_finite(tensor):
                    broken.append(name)
                else:
                    dtype = torch.promote_types(tensor.dtype, target.dtype) if widen else tensor.dtype
                    # A copy: the file is memory-mapped, and may be replaced later.
                    target.data = tensor.to(dtype, copy=True)
    for name, stand_in in (stand_ins or {}).items():
        if id(targets[name]) not in filled:
            targets[name].data = targets[stand_in].data.clone()
            filled.add(id(targets[name]))
    missing = [name for name, target in targets.items() if id(target) not in filled]
    faults = {"missing": missing, "unexpected": unexpected, "mis-shaped": misshapen, "non-finite": broken}
    if any(faults.values()):
        found = "; ".join(f"{len(names)} {kind} ({_some(names)})" for kind, names in faults.items() if names)
        raise InputError(
            f"The weights in {folder} do not fit its config.json: {found}. "
            "Use the config and the weights of one and the same checkpoint."
        )


def all_finite(tensor: Tensor) -> bool:
    """By its extremes, which a NaN takes over. `isfinite` would need gigabytes for an embedding table."""
    return not tensor.numel() or bool(torch.stack(tensor.aminmax()).isfinite().all())


def _some(names: Collection[str]) -> str:
    return ", ".join([*names][:3]) + (", ..." if len(names) > 3 else "")
