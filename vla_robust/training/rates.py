"""Learning rates: each weight's peak, and the schedule."""

import math
from typing import Any

from torch import nn

from vla_robust.policies.base import Policy

BACKBONE_LR = 2.5e-5
"""The peak rate at which openpi, and LeRobot's π0.5 after it, fine-tune a whole pretrained VLM.

The presets of SmolVLA and GR00T are four times that, but leave the VLM frozen.
"""


def default_rates(policy: Policy, lr: float) -> dict[nn.Parameter, float]:
    """The peak rates that replace `lr`, the rate of the policy's LeRobot preset, for backbone weights."""
    parts = policy.components()
    pretrained = [
        module
        for part in (*parts.get("vision", ()), *parts.get("vlm", ()))
        for module in part.modules()
        if type(module).__module__.startswith("transformers.")
    ]
    rates = {weight: min(lr, BACKBONE_LR) for module in pretrained for weight in module.parameters()}
    groups: list[Any] = [*policy.lerobot.get_optim_params()]  # ACT sets optimizer_lr_backbone here.
    own = [group for group in groups if isinstance(group, dict) and "lr" in group]
    return rates | {weight: group["lr"] for group in own for weight in group["params"]}


def rate_factor(step: int, steps: int, warmup: float, final: float) -> float:
    """The fraction of the peak rate at `step`, from 0: linear warm-up, then cosine decay to `final`."""
    rising = round(warmup * steps)
    if step < rising:
        return (step + 1) / rising
    done = min(1.0, (step - rising) / max(1, steps - rising))
    return final + (1 - final) * (1 + math.cos(math.pi * done)) / 2
