"""The environments that can be asked for by name."""

from vla_robust.envs.base import EnvConfig
from vla_robust.envs.libero.config import LiberoConfig
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.errors import unknown

ENVIRONMENTS: dict[str, type[EnvConfig]] = {"tabletop": TabletopConfig, "libero": LiberoConfig}


def find_environment(env: str | EnvConfig) -> EnvConfig:
    """A name stands for that environment's default settings."""
    if isinstance(env, EnvConfig):
        return env
    if env not in ENVIRONMENTS:
        raise unknown("environment", env, ENVIRONMENTS)
    return ENVIRONMENTS[env]()
