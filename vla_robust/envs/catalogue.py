"""The environments that can be asked for by name."""

from importlib.metadata import entry_points

from vla_robust.envs.base import EnvConfig
from vla_robust.envs.libero.config import LiberoConfig
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.errors import unknown

ENVIRONMENTS: dict[str, type[EnvConfig]] = {"tabletop": TabletopConfig, "libero": LiberoConfig}


def all_environments() -> dict[str, type[EnvConfig]]:
    """Ours, and those that installed packages offer under other names."""
    offered = entry_points(group="vla_robust.envs")
    return ENVIRONMENTS | {each.name: each.load() for each in offered if each.name not in ENVIRONMENTS}


def find_environment(env: str | EnvConfig) -> EnvConfig:
    """A name stands for that environment's default settings."""
    if isinstance(env, EnvConfig):
        return env
    known = all_environments()
    if env not in known:
        raise unknown("environment", env, known)
    return known[env]()
