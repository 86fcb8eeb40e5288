"""Blackout training: some samples lose one camera, so that the policy learns to act from the others."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vla_robust.errors import InputError, unknown
from vla_robust.policies.base import Policy
from vla_robust.training.module import FinetuneModule
from vla_robust.training.settings import check_range


def black_out(
    frames: dict[str, Tensor], roles: Sequence[str], probability: float, rng: np.random.Generator
) -> dict[str, Tensor]:
    """With `probability`, a sample's frame from one of `roles`, chosen evenly, becomes zero RGB."""
    samples = len(frames[roles[0]])
    lost = np.where(rng.random(samples) < probability, rng.integers(len(roles), size=samples), -1)
    degraded = dict(frames)
    for index, role in enumerate(roles):
        kept = torch.as_tensor(lost != index, device=frames[role].device)
        degraded[role] = frames[role] * kept[:, None, None, None]
    return degraded


def losable_roles(cameras: Collection[str], roles: Sequence[str] | None) -> list[str]:
    """The roles that may go black, of a policy with these `cameras`."""
    if len(cameras) < 2:
        raise InputError(
            f"Blackout training needs a second camera to fall back on, and the policy has only "
            f"{', '.join(cameras)}. Use a policy with two or more."
        )
    if roles is not None and not roles:
        raise InputError(f"No camera is named for blackout. Choose from: {', '.join(cameras)}.")
    for role in roles or ():
        if role not in cameras:
            raise unknown("camera role to black out", role, cameras)
    return sorted(set(roles or cameras))


class BlackoutModule(FinetuneModule):
    """Fine-tuning in which a share of the samples lose one camera, and never two.

    The frame is black before any normalisation, as a dead camera's is, and the policy is not told.

    Args:
        roles: the cameras that can be lost. Unset, all of the policy's.
        options: as for `FinetuneModule`.
    """

    def __init__(
        self, policy: Policy, probability: float = 0.2, *, roles: Sequence[str] | None = None, **options: Any
    ) -> None:
        check_range("probability", probability, 0, 1)
        losable = losable_roles(policy.cameras, roles)
        super().__init__(policy, **options)
        self.probability = probability
        self.roles = losable

    def degrade(self, frames: dict[str, Tensor], rng: np.random.Generator) -> dict[str, Tensor]:
        return black_out(frames, self.roles, self.probability, rng)

    def describe(self) -> str:
        cameras = " or ".join(self.roles)
        return f"{super().describe()}\n{100 * self.probability:g}% of the samples lose the {cameras} camera."
