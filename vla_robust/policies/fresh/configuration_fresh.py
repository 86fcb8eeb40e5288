"""LeRobot finds the models and the processors by this file's name."""

from dataclasses import dataclass

from lerobot.configs import PreTrainedConfig
from lerobot.policies.smolvla.configuration_smolvla import SmolVLAConfig

from vla_robust.policies.builtin import PocketConfig


@PreTrainedConfig.register_subclass("pocket_fresh")
@dataclass
class FreshPocketConfig(PocketConfig):
    """The built-in policy, told which cameras show an old frame."""


@PreTrainedConfig.register_subclass("smolvla_fresh")
@dataclass
class FreshSmolVLAConfig(SmolVLAConfig):
    """SmolVLA, told which cameras show an old frame."""

    discover_packages_path: str | None = None
    """LeRobot hands this option on to the config after using it."""
