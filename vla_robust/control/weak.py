"""The weak policy that a method may contrast the policy with: an early checkpoint of the same training."""

from collections.abc import Mapping
from pathlib import Path

import torch

from vla_robust.errors import InputError
from vla_robust.policies import Policy, PolicyInfo, describe_policy
from vla_robust.policies.sources import DEFAULT_POLICY

_SHIPPED = {DEFAULT_POLICY: "tabletop_early"}
NO_WEAK_POLICY = (
    "BID needs a weak policy. Set `weak_policy` to an early checkpoint of the same training "
    "(docs/adaptation.md has the command), or use the method `bid_no_weak`."
)


def describe_weak_policy(source: str | Path | None, strong: PolicyInfo) -> PolicyInfo:
    """`source`, or if that is None, the early checkpoint that ships with `strong`."""
    if source is None:
        early = [weak for name, weak in _SHIPPED.items() if describe_policy(name).hash == strong.hash]
        if not early:
            raise InputError(NO_WEAK_POLICY)
        source = early[0]
    weak = describe_policy(source, strong.contract.slots)
    _require_equal({name: (getattr(weak, name), getattr(strong, name)) for name in ("family", "chunk_size")})
    return weak


def check_weak_policy(weak: Policy, strong: Policy) -> None:
    """Their chunks are compared as they are, so they must have one shape and mean the same motion."""
    names = ("family", "chunk_size", "action_dim", "state_dim", "cameras")
    _require_equal({name: (getattr(weak, name), getattr(strong, name)) for name in names})
    chunk = torch.linspace(-0.9, 0.9, strong.chunk_size)[None, :, None].repeat(1, 1, strong.action_dim)
    state = torch.zeros(1, strong.state_dim)
    if not torch.allclose(weak.to_robot(chunk, state), strong.to_robot(chunk, state), rtol=1e-3, atol=1e-5):
        raise InputError(
            "The weak policy normalises actions with other statistics than the policy. "
            "Train it on the same dataset, from the same start."
        )


def _require_equal(pairs: Mapping[str, tuple[object, object]]) -> None:
    for name, (weak, strong) in pairs.items():
        if weak != strong:
            raise InputError(
                f"The weak policy has {name}={weak}, and the policy {strong}. "
                "Use an early checkpoint of the same training."
            )
