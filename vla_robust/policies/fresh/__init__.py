"""Policies with freshness indicators. Importing this package registers their two types with LeRobot."""

from vla_robust.policies.fresh.configuration_fresh import FreshPocketConfig, FreshSmolVLAConfig

__all__ = ["FreshPocketConfig", "FreshSmolVLAConfig"]
