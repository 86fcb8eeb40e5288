"""PushT, with LeRobot's physics and pixels. It draws only the frames that are read."""

from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from lerobot.envs.factory import make_env_config, make_task_env

from vla_robust.core.observation import SCENE, Observation
from vla_robust.core.scene import SceneShift
from vla_robust.envs.base import EnvSpec, Expert
from vla_robust.envs.generic.env import LeRobotEnv

_OF_AN_EPISODE = ("space", "agent", "block", "_block_shapes")
"""The attributes that gym-pusht makes anew at each reset."""


@dataclass
class _World:
    """One episode's physics, and the actions that it has taken."""

    seed: int
    attributes: dict[str, Any]
    actions: list[np.ndarray] = field(default_factory=list)


class PushT(LeRobotEnv):
    def __init__(self, spec: EnvSpec) -> None:
        config = make_env_config("pusht")
        super().__init__(spec, lambda _: make_task_env(config), config)

    def expert(self) -> Expert:
        from vla_robust.envs.pusht.expert import next_target

        def act() -> np.ndarray:
            truth = self._simulator._get_info()
            return next_target(truth["pos_agent"], truth["vel_agent"], truth["block_pose"])

        return act

    def save(self) -> tuple[_World, int]:
        return self._world, len(self._world.actions)

    def restore(self, saved: tuple[_World, int]) -> None:
        """No copy of pymunk's state is exact: it hides the impulses and the order of its contacts.

        So each episode keeps a world of its own, and one that has moved on is played again from its seed.
        """
        world, steps = saved
        if len(world.actions) == steps:
            self._world = world
            vars(self._simulator).update(world.attributes)
            return
        self._start(world.seed)
        self._simulator._get_coverage = lambda: 0.0  # Half of a step's cost, and nobody reads it.
        try:
            for action in world.actions[:steps]:
                self._advance(action)
        finally:
            del self._simulator._get_coverage

    def _start(self, seed: int) -> None:
        self._simulator = simulator = self._vector._envs[0].unwrapped
        simulator.obs_type = "state"
        simulator.reset(seed=seed)
        self._world = _World(seed, {name: getattr(simulator, name) for name in _OF_AN_EPISODE})

    def _advance(self, action: np.ndarray) -> None:
        self._world.actions.append(action.copy())
        _, reward, success, _, _ = self._simulator.step(action)
        # The block's two halves come from a set, so the last bits of the overlap vary between processes.
        self._success, self.progress = bool(success), round(float(reward), 6)

    def _observe(self, render: bool, shift: SceneShift) -> Observation:
        state = np.array(self._simulator.agent.position, np.float32)
        return Observation(state, {SCENE: self._frame()} if render else {}, self._task.instruction)

    def _frame(self) -> np.ndarray:
        """gym-pusht's, without its two transposed copies of the whole screen."""
        screen = self._simulator._draw()
        width, height = screen.get_size()
        pixels = np.frombuffer(screen.get_buffer(), np.uint8).reshape(height, width, 4)
        order = cv2.COLOR_BGRA2RGB if screen.get_shifts()[0] else cv2.COLOR_RGBA2RGB
        return cv2.resize(cv2.cvtColor(pixels, order), self.spec.frame_shapes[SCENE][:2])
