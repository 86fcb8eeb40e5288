"""A policy of a plugin's type."""

import sys
from pathlib import Path

from tests.tiny_policies.saving import save_policy

PLUGINS = Path(__file__).with_name("plugins")
"""With this on its path, a process finds the plugin as if pip had installed it."""


def tiny_toy(folder, habit="plain", **options):
    """It fits the tabletop."""
    if str(PLUGINS) not in sys.path:
        sys.path.append(str(PLUGINS))
    from lerobot_policy_toy import ToyConfig

    return save_policy(folder, ToyConfig, habit=habit, **{"state_dim": 4, "action_dim": 4} | options)
