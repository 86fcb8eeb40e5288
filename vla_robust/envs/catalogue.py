"""The environments that can be asked for by name."""

from vla_robust.envs.base import EnvConfig
from vla_robust.envs.libero.config import LiberoConfig
from vla_robust.envs.tabletop.config import TabletopConfig

ENVIRONMENTS: dict[str, type[EnvConfig]] = {"tabletop": TabletopConfig, "libero": LiberoConfig}
