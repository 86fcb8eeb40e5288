"""What a robot perceives at one control step, and the roles that its cameras play."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

SCENE = "scene"
WRIST = "wrist"
ROLES = (SCENE, WRIST)

STATE, ACTION = "observation.state", "action"
"""LeRobot's keys, for modules that must load without torch."""

Frames = Mapping[str, np.ndarray]
"""Camera role to an RGB frame: uint8, height × width × 3."""


@dataclass(frozen=True)
class Observation:
    """All that a policy or method may see. `frames` is empty on steps that nobody asked to render."""

    state: np.ndarray
    frames: Frames
    instruction: str
