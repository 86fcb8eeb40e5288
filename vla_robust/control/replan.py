"""One query of the policy."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from vla_robust.errors import InputError
from vla_robust.observation import Frames, Observation
from vla_robust.policies.base import Encoding, Policy


@dataclass
class Replan:
    """Chunks are H × A, in the policy's normalised action space."""

    index: int
    policy: Policy
    observation: Observation
    encoding: Encoding
    noise: Tensor
    previous: "Replan | None"
    leftover: Tensor | None
    """The previous chunk's H − E unexecuted actions, which cover the same steps as this chunk's first."""
    trace: dict[str, float] = field(default_factory=dict)
    """Figures that methods want in the run's record of this replan."""

    @cached_property
    def chunk(self) -> Tensor:
        """What will be executed. A method may replace it.

        It is sampled when first read, so a method that sets it before then saves that work.
        """
        return self.sample()

    def sample(self) -> Tensor:
        """A chunk from the policy as it is now, with this replan's encoding and noise."""
        return self.policy.sample(self.encoding, self.noise)[0].float()

    @property
    def gap(self) -> float | None:
        """The mean distance between the leftover and the chunk that takes its place."""
        return None if self.leftover is None else distance(self.chunk[: len(self.leftover)], self.leftover)


def distance(first: Tensor, second: Tensor) -> float:
    """The Euclidean distance between two sequences of actions, averaged over their steps."""
    return float((first - second).norm(dim=-1).mean())


def encode(policy: Policy, observation: Observation) -> Encoding:
    return policy.encode(frame_batch(observation.frames), state_batch(observation), [observation.instruction])


def state_batch(observation: Observation) -> Tensor:
    return torch.tensor(observation.state)[None]


def frame_batch(frames: Frames) -> dict[str, Tensor]:
    """Each frame as a batch of one, in the form that a policy takes."""
    for role, frame in frames.items():
        if frame.dtype != np.uint8 or frame.ndim != 3:
            raise InputError(
                f"The {role} frame is {frame.dtype} of shape {frame.shape}. Give uint8, height × width × 3."
            )
    return {
        role: torch.from_numpy(rearrange(frame, "h w c -> 1 c h w").copy()) / 255
        for role, frame in frames.items()
    }
