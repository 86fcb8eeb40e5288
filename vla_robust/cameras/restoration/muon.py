"""Muon (Jordan et al., 2024), which trains this small network in far fewer steps than Adam.

torch's own takes neither convolutions nor biases, and computes in bf16, which many CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM, ITERATIONS = 0.9, 5
QUINTIC = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Adam):
    """Matrices follow their momentum with its singular values set to about 1. Vectors follow Adam."""

    def __init__(self, weights: Iterable[Tensor], lr: float, weight_decay: float = 0.02) -> None:
        weights = list(weights)
        super().__init__([weight for weight in weights if weight.ndim < 2], lr, betas=(MOMENTUM, 0.99))
        self.add_param_group({"params": [weight for weight in weights if weight.ndim >= 2]})
        self._decay = weight_decay

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        group, alike = self.param_groups[1], defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                alike[weight.shape].append(weight)
        with torch.no_grad(), torch.autocast(group["params"][0].device.type, enabled=False):
            for weights in alike.values():
                self._move(weights, group["lr"])
        super().step()
        return loss

    def _move(self, weights: list[Tensor], lr: float) -> None:
        ahead = []
        for weight in weights:
            assert weight.grad is not None
            if not (state := self.state[weight]):
                state["momentum"] = torch.zeros_like(weight)
            ahead.append(weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM))
        directions = orthogonalised(torch.stack(ahead).flatten(2))
        rate = (
            lr * 0.2 * max(directions.shape[1:]) ** 0.5
        )  # The size of Adam's steps, so one rate serves both.
        for weight, direction in zip(weights, directions, strict=True):
            weight.mul_(1 - lr * self._decay).sub_(direction.view(weight.shape), alpha=rate)
            weight.grad = None  # So that Adam leaves it alone.


def orthogonalised(matrices: Tensor) -> Tensor:
    """U Vᵀ of each matrix U S Vᵀ, roughly, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT.contiguous()
    linear, cubic, quintic = QUINTIC
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(ITERATIONS):
        gram = matrices @ matrices.mT
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, factor, matrices, beta=linear)
    return matrices
