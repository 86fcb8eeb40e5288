"""Training on random distortions, which name no fault."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vla_robust.cameras.distortions import distort
from vla_robust.cameras.distortions.draws import indices
from vla_robust.core.rig import Rig
from vla_robust.training.mixture import Frames, TrainingFault, chosen_cameras

SPARED = 0.3
"""The chance that a camera of a chosen sample stays clean. One of them never does."""


class Distortions(TrainingFault):
    """One or more of a sample's cameras each get a random chain from `vla_robust.cameras.distortions`.

    Args:
        cameras: all of the policy's cameras, preferably as `policy.inputs`.
        roles: the cameras that can be distorted, by name or kind. By default all.
    """

    def __init__(self, cameras: Rig, probability: float, *, roles: Sequence[str] | None = None) -> None:
        super().__init__(probability)
        self.roles = chosen_cameras(cameras, roles, "distort")

    def degrade(self, frames: Frames, chosen: np.ndarray, rng: np.random.Generator) -> Frames:
        rng = rng.spawn(1)[0]  # So that `lags` and `degrade` of the faults after this one draw alike.
        luck = rng.random((len(self.roles), len(chosen)))
        struck = chosen & ((luck >= SPARED) | (luck == luck.max(axis=0)))
        alike: dict[torch.Size, dict[str, Tensor]] = {}
        for name, mask in zip(self.roles, struck, strict=True):
            rows = indices(np.flatnonzero(mask), frames[name].device)
            alike.setdefault(frames[name].shape, {})[name] = rows
        degraded = dict(frames)
        for group in alike.values():
            distorted = distort(torch.cat([frames[name][rows] for name, rows in group.items()]), rng)
            for (name, rows), own in zip(
                group.items(), distorted.split([*map(len, group.values())]), strict=True
            ):
                degraded[name] = frames[name].index_put((rows,), own)
        return degraded

    def describe(self) -> str:
        return f"get random distortions on the {' or '.join(self.roles)} camera"
