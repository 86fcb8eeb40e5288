"""Settings for Meta-World. Importing or constructing them loads no torch and no simulator."""

import json
from dataclasses import dataclass, field
from importlib.resources import files

from vla_robust.actuation import Actuation
from vla_robust.core.numbers import check_range
from vla_robust.envs.base import Env, EnvConfig, EnvSpec, Task
from vla_robust.envs.generic.naming import EXECUTED_STEPS, library_versions, name_cameras
from vla_robust.errors import InputError, check_choice

VERSION = 1
"""Raise it with any change that changes episodes."""
LEROBOT_CAMERA = "corner2"
CAMERAS = (LEROBOT_CAMERA, "corner", "corner3", "topview", "behindGripper", "gripperPOV")
LONGEST_EPISODE = 500


@dataclass
class MetaWorldConfig(EnvConfig):
    """The defaults are LeRobot's.

    Attributes:
        tasks: names such as "reach-v3", or LeRobot's groups: "easy", "medium", "hard" and "very_hard".
        cameras: some of `CAMERAS`.
        max_steps: the steps after which an episode has failed.
    """

    tasks: list[str] = field(default_factory=lambda: ["push-v3"])
    cameras: list[str] = field(default_factory=lambda: [LEROBOT_CAMERA])
    image_size: int = 480
    max_steps: int = LONGEST_EPISODE

    worker_memory = 2e9

    def describe(self) -> EnvSpec:
        libraries = library_versions("metaworld", "metaworld", "gymnasium")
        check_range("env.image_size", self.image_size, 16, 1024)
        check_range("env.max_steps", self.max_steps, 1, LONGEST_EPISODE)
        for camera in self.cameras:
            check_choice("Meta-World camera", camera, CAMERAS)
        if not self.cameras or len(set(self.cameras)) < len(self.cameras):
            raise InputError(f"env.cameras={self.cameras} must name at least one camera, and each only once.")
        keys = [
            "observation.image" if camera == LEROBOT_CAMERA else f"observation.images.{camera}"
            for camera in self.cameras
        ]
        return EnvSpec(
            name="metaworld",
            version=f"{VERSION} ({libraries})",
            tasks=self._tasks(),
            cameras=name_cameras(keys, self.cameras),
            image_size=self.image_size,
            fps=80,
            state_names=("eef.x", "eef.y", "eef.z", "gripper.opening"),
            action_names=("eef.delta.x", "eef.delta.y", "eef.delta.z", "gripper.command"),
            translation=(0, 1, 2),
            rotation=(),
            executed_steps=EXECUTED_STEPS,
            actuation=Actuation((0, 1, 2), resting={3: -1}),
        )

    def build(self) -> Env:
        spec = self.describe()
        from vla_robust.envs.metaworld.env import MetaWorld

        return MetaWorld(spec, self.cameras)

    def _tasks(self) -> tuple[Task, ...]:
        # The module that reads this file imports the simulator.
        table = json.loads((files("lerobot") / "sim/integrations/metaworld_config.json").read_bytes())
        instructions, groups = table["TASK_DESCRIPTIONS"], table["DIFFICULTY_TO_TASKS"]
        names = [name for word in self.tasks for name in groups.get(word, [word.removeprefix("metaworld-")])]
        for name in names:
            check_choice("Meta-World task", name, [*instructions, *groups])
        if not names or len(set(names)) < len(names):
            raise InputError(f"env.tasks={self.tasks} must name at least one task, and each only once.")
        return tuple(Task(name, instructions[name], self.max_steps) for name in names)
