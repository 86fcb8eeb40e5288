"""What a run-time method can see and change. It sees what a robot would, and nothing of the fault."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from lightning.pytorch import Callback
from torch import Tensor

from vla_robust.observation import Observation
from vla_robust.policies.base import Encoding

if TYPE_CHECKING:
    from vla_robust.control.controller import Controller


@dataclass
class Replan:
    """One query of the policy. Chunks are H × A, in the policy's normalised action space."""

    index: int
    encoding: Encoding
    noise: Tensor
    chunk: Tensor
    """What will be executed. A method may replace it."""
    leftover: Tensor | None
    """The previous chunk's H − E unexecuted actions, which cover the same steps as this chunk's first."""

    @property
    def gap(self) -> float | None:
        """The mean distance between the leftover and the chunk that takes its place."""
        if self.leftover is None:
            return None
        return float((self.chunk[: len(self.leftover)] - self.leftover).norm(dim=-1).mean())


class Method(Callback):
    """Base class of run-time methods. Each hook does nothing by default, and runs without gradients."""

    def settings(self) -> dict[str, Any]:
        """What a run's manifest records: by default, the attributes whose names have no leading underscore.

        Keep an episode's state in attributes that have one.
        """
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def on_episode_start(self, controller: "Controller") -> None:
        """Forget the last episode."""

    def on_observation(self, controller: "Controller", observation: Observation) -> Observation:
        """Return what the policy is to see at a replan."""
        return observation

    def on_replan(self, controller: "Controller", replan: Replan) -> None:
        """Inspect or replace `replan.chunk`."""

    def on_action(self, controller: "Controller", action: np.ndarray) -> np.ndarray:
        """Return the action to send, in the robot's units."""
        return action

    def on_episode_end(self, controller: "Controller") -> None:
        """Undo every change to the policy. This also runs after an exception."""
