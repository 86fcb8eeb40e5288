"""Settings for robosuite. Importing or constructing them loads no torch and no simulator."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self

from vla_robust.core.numbers import flag, whole_number
from vla_robust.envs.base import Env, EnvConfig, EnvSpec, Task
from vla_robust.envs.generic.naming import EXECUTED_STEPS, library_versions, name_cameras
from vla_robust.envs.graphics import egl_device
from vla_robust.envs.robosuite.robots import ACTIONS, ACTUATION, GRIPPERS, OTHER_SIGN, POSE, ROBOTS
from vla_robust.envs.robosuite.tasks import TASKS
from vla_robust.errors import InputError, check_choice

VERSION = 1
"""Raise it with any change to this package that changes episodes."""
ROBOSUITE = "1.4.0"
CAMERAS = ("agentview", "robot0_eye_in_hand", "frontview", "birdview", "sideview", "robot0_robotview")


@dataclass
class RobosuiteConfig(EnvConfig):
    """The defaults are those of robomimic's image datasets.

    Attributes:
        tasks: some of `TASKS`, also under robosuite's names, such as "PickPlaceCan".
        robot: one of `ROBOTS`.
        gripper: one of `GRIPPERS`, or None for the robot's own.
        cameras: some of `CAMERAS`.
        state: the parts of the state, in order: robosuite's observations, with or without "robot0_", and
            "eef_axis_angle", "eef_rotation_6d" and "gripper_opening".
        coarse: draw few triangles and no antialiasing, which a software renderer does many times faster.
        max_steps: the steps after which an episode has failed.
    """

    tasks: list[str] = field(default_factory=lambda: ["Lift"])
    robot: str = "Panda"
    gripper: str | None = None
    cameras: list[str] = field(default_factory=lambda: list(CAMERAS[:2]))
    state: list[str] = field(default_factory=lambda: ["eef_pos", "eef_quat", "gripper_qpos"])
    image_size: int = 84
    coarse: bool = False
    max_steps: int = 400

    worker_memory = 2e9
    slow = True

    def describe(self) -> EnvSpec:
        libraries = library_versions("robosuite", "mujoco", "robosuite")
        if not libraries.endswith(f" {ROBOSUITE}"):
            raise InputError(
                f"This installation has {libraries}, but other releases of robosuite than {ROBOSUITE} have "
                f"other controllers and models. Run: pip install robosuite=={ROBOSUITE}"
            )
        check_choice("robosuite robot", self.robot, ROBOTS)
        check_choice("robosuite gripper", self._gripper, GRIPPERS)
        self.image_size = whole_number("env.image_size", self.image_size, 16, 1024)
        self.max_steps = whole_number("env.max_steps", self.max_steps, 1)
        flag("env.coarse", self.coarse)
        names = {layout.scene: name for name, layout in TASKS.items()}
        tasks = _chosen("tasks", "task", [names.get(task, task) for task in self._listed("tasks")], TASKS)
        cameras = _chosen("cameras", "camera", self._listed("cameras"), CAMERAS)
        if "Can" in tasks and "sideview" in cameras:
            raise InputError("The scene of Can has no camera sideview. Choose another in env.cameras.")
        entries = self._state_entries()
        parts = _chosen("state", "part of the state", self._state, entries)
        return EnvSpec(
            name="robosuite",
            version=f"{VERSION} ({libraries})",
            tasks=tuple(Task(name, TASKS[name].instruction, self.max_steps) for name in tasks),
            cameras=name_cameras([f"observation.images.{camera}" for camera in cameras]),
            image_size=self.image_size,
            fps=20,
            state_names=tuple(name for part in parts for name in entries[part]),
            action_names=ACTIONS,
            translation=(0, 1, 2),
            rotation=(3, 4, 5),
            executed_steps=EXECUTED_STEPS,
            camera_moves=True,
            actuation=ACTUATION,
            state_advice=f"List in env.state the parts that it was trained on. On the {self.robot} they are: "
            f"{', '.join(f'{part} ({len(names)})' for part, names in entries.items())}.",
        )

    def build(self) -> Env:
        spec = self.describe()
        # robosuite's import takes EGL's order for CUDA's, and so refuses a right choice of GPU.
        with egl_device(None):
            from vla_robust.envs.robosuite.env import Robosuite

        return Robosuite(spec, self.robot, self._gripper, self.cameras, self._state, self.coarse)

    def check_same_state(self, other: Self) -> None:
        """Refuse parts of the state that mean something else on the `other` robot."""
        unlike = {
            ("joint_",): self.robot != other.robot,
            ("gripper_q",): self._gripper != other._gripper,
            ("eef_quat", "eef_axis_angle"): (self.robot in OTHER_SIGN) != (other.robot in OTHER_SIGN),
        }
        if parts := [
            part for part in self._state for kind in unlike if unlike[kind] and part.startswith(kind)
        ]:
            raise InputError(
                f"The {other.robot} and the {self.robot} give other values of {', '.join(parts)} for one "
                "pose, so no policy fits both. Train with "
                "env.state=[eef_pos,eef_rotation_6d,gripper_opening]."
            )

    @property
    def _gripper(self) -> str:
        return ROBOTS[self.robot].gripper if self.gripper is None else self.gripper

    @property
    def _state(self) -> list[str]:
        return [part.removeprefix("robot0_") for part in self._listed("state")]

    def _listed(self, setting: str) -> list[str]:
        values = getattr(self, setting)
        if not isinstance(values, list | tuple):
            raise InputError(f"env.{setting} is {values!r}, but takes a list: env.{setting}=[{values}]")
        return [*map(str, values)]

    def _state_entries(self) -> dict[str, list[str]]:
        arm, hand = range(1, ROBOTS[self.robot].joints + 1), range(1, GRIPPERS[self._gripper].joints + 1)
        return {
            "eef_pos": [f"eef.{name}" for name in POSE[:3]],
            "eef_quat": [f"eef.quat.{axis}" for axis in "xyzw"],
            "eef_axis_angle": [f"eef.{name}" for name in POSE[3:]],
            "eef_rotation_6d": [f"eef.{axis}_axis.{entry}" for axis in "xy" for entry in "xyz"],
            "gripper_qpos": [f"gripper.{number}.pos" for number in hand],
            "gripper_qvel": [f"gripper.{number}.vel" for number in hand],
            "gripper_opening": ["gripper.opening"],
            **{
                f"joint_{kind}": [f"joint.{number}.{kind}" for number in arm]
                for kind in ("pos", "pos_cos", "pos_sin", "vel")
            },
        }


def _chosen(setting: str, what: str, names: list[str], choices: Collection[str]) -> list[str]:
    for name in names:
        check_choice(f"robosuite {what}", name, choices)
    if not names or len(set(names)) < len(names):
        raise InputError(f"env.{setting}={names} must name at least one {what}, and each only once.")
    return names
