"""Settings for PushT. Importing or constructing them loads no torch and no simulator."""

from dataclasses import dataclass

from vla_robust.actuation import Actuation
from vla_robust.core.numbers import check_range
from vla_robust.core.observation import SCENE
from vla_robust.envs.base import Env, EnvConfig, EnvSpec, Task
from vla_robust.envs.generic.naming import EXECUTED_STEPS, library_versions

VERSION = 1
"""Raise it with any change that changes episodes."""
AXES = ("agent.x", "agent.y")
PUSH_SIZE = 15.0
"""In the table's units, of which a side has 512."""


@dataclass
class PushTConfig(EnvConfig):
    """Push a T-shaped block onto its outline. The defaults are LeRobot's.

    Attributes:
        max_steps: the steps after which an episode has failed.
        instruction: what a policy that reads language is told.
    """

    image_size: int = 96
    max_steps: int = 300
    instruction: str = "Push the T-shaped block onto the T-shaped target."

    def describe(self) -> EnvSpec:
        check_range("env.image_size", self.image_size, 16, 1024)
        check_range("env.max_steps", self.max_steps, 1)
        return EnvSpec(
            name="pusht",
            version=f"{VERSION} ({library_versions('pusht', 'gym-pusht', 'pymunk')})",
            tasks=(Task("PushT-v0", self.instruction, self.max_steps),),
            cameras={SCENE: "observation.image"},
            image_size=self.image_size,
            fps=10,
            state_names=AXES,
            action_names=AXES,
            translation=(),
            rotation=(),
            executed_steps=EXECUTED_STEPS,
            actuation=Actuation.of_positions(AXES, AXES),
            gripper=False,
            scene_shifts=False,
            push_size=PUSH_SIZE,
        )

    def build(self) -> Env:
        spec = self.describe()
        from vla_robust.envs.pusht.env import PushT

        return PushT(spec)
