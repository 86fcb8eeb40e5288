"""Changes to how a simulated scene looks. Faults ask for them and environments draw them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from vla_robust.core.observation import SCENE

VIEWPOINTS = ("small", "medium", "large")
PARTS = ("arm", "palm", "fingers", "objects")


@dataclass(frozen=True)
class CameraMove:
    """In the camera's own axes: x to the picture's right, y down and z ahead.

    Attributes:
        turn: a rotation vector, in degrees. Its entries tilt up, pan right and roll clockwise.
        shift: in metres.
        orbit: degrees about the vertical through the world's origin, before the other two.
    """

    turn: tuple[float, ...] = (0.0, 0.0, 0.0)
    shift: tuple[float, ...] = (0.0, 0.0, 0.0)
    orbit: float = 0.0

    @classmethod
    def drawn(cls, severity: float, rng: np.random.Generator, shifts: bool = True) -> Self:
        """The aim changes by `severity` degrees, with up to as much roll, and the place by as many cm."""
        heading, roll, direction = rng.uniform(0, 2 * np.pi), rng.uniform(-1, 1), rng.standard_normal(3)
        turn = severity * np.array([np.cos(heading), np.sin(heading), roll])
        shift = shifts * severity / 100 * direction / np.linalg.norm(direction)
        return cls(tuple(turn.tolist()), tuple(shift.tolist()))


@dataclass(frozen=True)
class SceneShift:
    """The default changes nothing, and no value changes the physics.

    Attributes:
        viewpoint: one of `VIEWPOINTS`, DART's three moves of a fixed camera.
        light: DART's change of both scene lights.
        hidden: (camera name, one of `PARTS`) pairs that are left out of that camera's frames.
        moved: the names of the cameras that `viewpoint` moves.
        bumped: (camera name, move) pairs, for an environment with `camera_moves`.
    """

    viewpoint: str | None = None
    light: bool = False
    hidden: tuple[tuple[str, str], ...] = ()
    moved: tuple[str, ...] = (SCENE,)
    bumped: tuple[tuple[str, CameraMove], ...] = ()


NO_SHIFT = SceneShift()
