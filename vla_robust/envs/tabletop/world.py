"""The tabletop's true state, in the terms that tasks are scored and experts act in."""

import mujoco
import numpy as np

from vla_robust.envs.tabletop.model import TABLE_HEIGHT
from vla_robust.envs.tabletop.tasks import CUBE_HALF, OBJECTS, PADS, Move

ORIGIN = np.array([0.0, 0.0, TABLE_HEIGHT])
REACH_DISTANCE = 0.025
LIFT_HEIGHT = 0.02
RESTING_SPEED = 0.03


class World:
    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self._model, self._data = model, data
        self._geoms = {name: model.geom(name).id for name in (*OBJECTS, *PADS)}
        self._fingers = {int(model.body(name).geomadr[0]) for name in ("left_finger", "right_finger")}
        self._finger_joint = data.joint("left_finger")

    @property
    def grip(self) -> np.ndarray:
        return self._data.site_xpos[0] - ORIGIN

    @property
    def opening(self) -> float:
        """The distance between the fingers."""
        return 2 * float(self._finger_joint.qpos[0])

    def position(self, name: str) -> np.ndarray:
        return self._data.geom_xpos[self._geoms[name]] - ORIGIN

    def seat(self, name: str) -> np.ndarray:
        """Where the centre of a cube is when it lies in the middle of `name`."""
        return self.position(name) + np.array([0, 0, self._model.geom_size[self._geoms[name], 2] + CUBE_HALF])

    def fingers_on(self, name: str) -> int:
        pairs, geom = self._data.contact.geom, self._geoms[name]
        return len(self._fingers.intersection(pairs[(pairs == geom).any(axis=1)].ravel().tolist()))

    def rests_on(self, cube: str, support: str) -> bool:
        """Whether the cube's centre is over the support, at the height of lying on it."""
        offset = np.abs(self.position(cube) - self.seat(support))
        return bool(
            offset[2] < 0.004 and (offset[:2] < self._model.geom_size[self._geoms[support], :2]).all()
        )

    def is_done(self, move: Move) -> bool:
        """The cube lies still on its support, and the fingers have let go."""
        return (
            self.rests_on(*move)
            and not self.fingers_on(move.cube)
            and bool(np.linalg.norm(self._data.joint(move.cube).qvel[:3]) < RESTING_SPEED)
        )

    def score(self, move: Move) -> float:
        """A third for each sub-goal: reach the cube, lift it, place it. A later one implies those before."""
        if self.is_done(move):
            return 1.0
        cube = self.position(move.cube)
        if np.linalg.norm(cube - self.grip) > REACH_DISTANCE:
            return 0.0
        return 2 / 3 if cube[2] > CUBE_HALF + LIFT_HEIGHT and self.fingers_on(move.cube) == 2 else 1 / 3
