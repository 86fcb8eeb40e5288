"""Runs a policy's denoising steps through `torch.compile`, once its `compiler` is set."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from vla_robust.policies.base import Policy

INDUCTOR = "inductor"
MOST_GRAPHS = 256
"""Of one function: each length of prompt, size of batch and set of hooks needs its own."""


def compilable(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a policy's method that returns one tensor and changes nothing."""

    @wraps(method)
    def call(policy: "Policy", *arguments: Any) -> Tensor:
        if policy.compiler is None:
            return method(policy, *arguments)
        graphed = policy.compiler == INDUCTOR and policy.device.type == "cuda"
        # By default a hook that is added later goes unnoticed, and SALT's scales would do nothing.
        with torch._dynamo.config.patch(skip_nnmodule_hook_guards=False, recompile_limit=MOST_GRAPHS):
            result = _compiled(method, policy.compiler, graphed)(policy, *arguments)
        return result.clone()  # A CUDA graph writes its next result into the same memory.

    return call


@contextmanager
def weights_as_constants(policy: "Policy") -> Iterator[None]:
    """A compiled backward pass computes the gradient of every weight that has one, wanted or not."""
    trained = [weight for weight in policy.parameters() if weight.requires_grad] if policy.compiler else []
    for weight in trained:
        weight.requires_grad_(False)
    try:
        yield
    finally:
        for weight in trained:
            weight.requires_grad_()


@cache
def _compiled(method: Callable[..., Tensor], backend: Any, graphed: bool) -> Callable[..., Tensor]:
    # With dynamic shapes, a chunk's last bits would depend on which shapes the process had met before.
    return torch.compile(method, backend=backend, dynamic=False, mode="reduce-overhead" if graphed else None)
