"""Importing this package registers exports with LeRobot, as the policy type "vla_robust"."""

from vla_robust.deploy.plugin.configuration_robust import RobustConfig

__all__ = ["RobustConfig"]
