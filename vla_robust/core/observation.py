"""What a robot perceives at one control step."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

SCENE = "scene"
WRIST = "wrist"
ROLES = (SCENE, WRIST)
"""The two kinds of camera, and the names of the cameras of a rig that has one of each. See `core.rig`."""

STATE, ACTION = "observation.state", "action"
"""LeRobot's keys, for modules that must load without torch."""
STALE = "observation.stale"
"""The key of a batch's freshness indicators: B × cameras, 1 for an old frame."""

Frames = Mapping[str, np.ndarray]
"""Camera name to an RGB frame: uint8, height × width × 3."""


@dataclass(frozen=True)
class Observation:
    """All that a policy or method may see. `frames` is empty on steps that nobody asked to render."""

    state: np.ndarray
    frames: Frames
    instruction: str
    earlier: tuple["Observation", ...] = ()
    """For a policy with a history: the control steps just before, oldest first. The Controller adds them."""

    def copy(self) -> "Observation":
        """With a state and frames of its own, since a caller may write the next ones into the same arrays."""
        frames = {name: frame.copy() for name, frame in self.frames.items()}
        return replace(self, state=self.state.copy(), frames=frames)


class Window(NamedTuple):
    """The control steps that a training sample holds, counted from its present. Each list ascends."""

    frames: tuple[int, ...]
    state: tuple[int, ...]
    actions: tuple[int, ...]

    @classmethod
    def of(cls, chunk_size: int, history: int = 1) -> "Window":
        """The last few observations, and the actions from the oldest of them to the end of a chunk."""
        past = tuple(range(1 - history, 1))
        return cls(past, past, tuple(range(1 - history, chunk_size)))
