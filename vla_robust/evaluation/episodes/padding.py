"""Every batch of a run has one size, since the size changes the last bits of each result in it."""

import torch
from torch import Tensor

WHOLE_VECTORS = 8


def padded_size(batch: int) -> int:
    """A CPU's kernels round what is left after their last whole vector otherwise, so that row stays spare."""
    return batch if batch == 1 or batch % WHOLE_VECTORS == 0 else batch + 1


def padded(rows: Tensor, size: int) -> Tensor:
    """With the last row repeated."""
    return torch.cat([rows, rows[-1:].expand(size - len(rows), *rows.shape[1:])])
