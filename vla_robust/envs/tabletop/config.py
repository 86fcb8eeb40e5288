"""The tabletop's settings. Importing them loads no simulator."""

from dataclasses import dataclass

from vla_robust.actuation import Actuation
from vla_robust.core.numbers import check_range
from vla_robust.core.observation import ROLES
from vla_robust.envs.base import Env, EnvConfig, EnvSpec, Task
from vla_robust.envs.tabletop.arms import ARMS, JOINTS
from vla_robust.envs.tabletop.tasks import TASKS
from vla_robust.errors import InputError, check_choice

VERSION = "1"
"""Raise this with any change to the physics, the looks, the tasks or the experts."""
CONTROLS = ("delta", "joint")
STEPS_PER_MOVE = 180
LARGEST_IMAGE = 1024


@dataclass
class TabletopConfig(EnvConfig):
    """A small MuJoCo scene that needs no download.

    Attributes:
        tasks: task names; None means all five.
        control: "delta" moves the grip point by up to 2 cm a step along each axis, for actions in −1..1.
            "joint" takes five joint angles in radians.
        max_steps: the time limit; None allows about twice what the expert needs.
    """

    tasks: list[str] | None = None
    arm: str = "standard"
    control: str = "delta"
    image_size: int = 64
    max_steps: int | None = None

    def describe(self) -> EnvSpec:
        names = list(TASKS) if self.tasks is None else self.tasks
        for name in names:
            check_choice("tabletop task", name, TASKS)
        check_choice("tabletop arm", self.arm, ARMS)
        check_choice("tabletop control", self.control, CONTROLS)
        if not names or len(set(names)) < len(names):
            raise InputError(f"env.tasks={names} must name at least one task, and each only once.")
        check_range("env.image_size", self.image_size, 16, LARGEST_IMAGE)
        check_range("env.max_steps", self.max_steps, 1)
        delta = self.control == "delta"
        return EnvSpec(
            name="tabletop",
            version=VERSION,
            tasks=tuple(
                Task(name, TASKS[name][0], self.max_steps or STEPS_PER_MOVE * len(TASKS[name][1]), None)
                for name in names
            ),
            cameras={camera: f"observation.images.{camera}" for camera in ROLES},
            image_size=self.image_size,
            fps=20,
            state_names=(*(("x", "y", "z") if delta else JOINTS), "opening"),
            action_names=(*(("dx", "dy", "dz") if delta else JOINTS), "gripper"),
            translation=(0, 1, 2) if delta else (),
            rotation=(),
            executed_steps=4,
            camera_moves=True,
            actuation=Actuation((0, 1, 2), resting={3: -1})
            if delta
            else Actuation(
                positions={joint: joint for joint in range(len(JOINTS))}, resting={len(JOINTS): -1}
            ),
        )

    def build(self) -> Env:
        from vla_robust.envs.tabletop.env import Tabletop

        return Tabletop(self)
