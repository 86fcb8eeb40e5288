"""Loads a policy with its type's own `from_pretrained`, and checks that it really did."""

import contextlib
import io
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from vla_robust.core.weight_files import all_finite, weight_files
from vla_robust.errors import InputError, some
from vla_robust.policies.checkpoint.trust import check_consent

_COMPARED = 16
"""The leading entries by which a tensor is recognised."""


def load_pretrained(model_class: Any, config: Any, folder: Path) -> nn.Module:
    files = weight_files(folder)
    config.pretrained_path = folder  # As in LeRobot's commands. Some types then skip a download.
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            model = model_class.from_pretrained(folder, config=config, strict=True)
    except Exception as error:  # Each type has errors of its own.
        check_consent(error, folder)
        raise InputError(
            f"LeRobot cannot load the {config.type} policy {folder} ({type(error).__name__}: "
            f"{' '.join(str(error).split())[:500]}). Check that its extra is installed, "
            "and that the models which its config.json names can be reached."
        ) from error
    _check_loaded(model, files)
    return model


def _check_loaded(model: nn.Module, files: list[Path]) -> None:
    """Some loaders only print their errors. Others rename weights, so those are recognised by their values.

    Frozen weights may come from elsewhere.
    """
    weights, stored = dict(model.named_parameters()), set[tuple]()
    dtypes = {weight.dtype for weight in weights.values()}
    for file in files:
        with safe_open(file, framework="pt") as opened:
            for tensor in map(opened.get_tensor, opened.offset_keys()):
                stored |= {_mark(tensor, dtype) for dtype in dtypes}
    broken = [name for name, weight in weights.items() if not all_finite(weight.detach())]
    lost = [name for name, each in weights.items() if each.requires_grad and _mark(each) not in stored]
    if broken or lost:
        found = f"non-finite ({some(broken)})" if broken else f"missing ({some(lost)})"
        raise InputError(
            f"The weights in {files[0].parent} do not fit its config.json: {len(broken or lost)} {found}. "
            "Use the config and the weights of one and the same checkpoint."
        )


def _mark(tensor: Tensor, dtype: torch.dtype | None = None) -> tuple:
    return tuple(tensor.shape), *tensor.detach().flatten()[:_COMPARED].to(dtype).tolist()
