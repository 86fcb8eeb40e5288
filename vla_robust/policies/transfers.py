"""Sends tensors to a device without waiting for the work that is queued there."""

import torch
from torch import Tensor


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """A plain `to` waits for CUDA's queue to empty. Only on the way to CUDA is it safe not to."""
    return tensor.to(device, non_blocking=device.type == "cuda")
