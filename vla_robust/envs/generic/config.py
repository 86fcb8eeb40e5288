"""Settings for an environment type that LeRobot has registered, made from LeRobot's own."""

import json
from dataclasses import MISSING, asdict, dataclass, field, fields, make_dataclass
from functools import cache, partial
from typing import Any, ClassVar, get_type_hints

import draccus
from lerobot.envs.configs import EnvConfig as RegisteredConfig
from lerobot.utils.import_utils import register_third_party_plugins

from vla_robust.core.sources import Code, Sources
from vla_robust.envs.base import Env, EnvConfig, EnvSpec
from vla_robust.envs.generic.env import LeRobotEnv
from vla_robust.envs.generic.survey import Survey, survey
from vla_robust.errors import InputError, check_choice, first_line

_NOT_SETTINGS = ("features", "features_map", "max_parallel_tasks", "tasks")
_PLAIN = [kind for one in (str, int, float, bool) for kind in (one, one | None, list[one], list[one] | None)]  # type: ignore[valid-type]
"""The types that Hydra checks. LeRobot checks the rest."""
_register_plugins = cache(register_third_party_plugins)


@dataclass(kw_only=True)
class LeRobotConfig(EnvConfig):
    """`settings_class` adds the fields of one of LeRobot's types.

    Attributes:
        tasks: several values of LeRobot's `task`, in its place.
    """

    lerobot_type: ClassVar[str]
    tasks: list[str] | None = None

    worker_memory = 5e9

    def describe(self) -> EnvSpec:
        """LeRobot describes an environment by starting it, so this does too, once in a process."""
        return self._survey().spec

    def build(self) -> Env:
        found = self._survey()
        return LeRobotEnv(found.spec, found.make, found.config)

    def more_code(self) -> Code:
        """Of the type's own module, and of its simulator."""
        config, sources = self._survey().config, Sources()
        settings = config.sim_settings()
        simulator = settings.get("kwargs", {}).get("gym_id", settings["type"]).partition("/")[0]
        for module in (type(config).__module__, simulator):
            sources.add_module(module)
        return sources.code()

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.lerobot_type, vars(self))

    def _survey(self) -> Survey:
        return _surveyed(self.lerobot_type, json.dumps(asdict(self)))


def registered_types() -> list[str]:
    """LeRobot's own, and those of its installed plugins."""
    _register_plugins()
    return [*RegisteredConfig.get_known_choices()]


@cache
def settings_class(name: str) -> type[LeRobotConfig]:
    check_choice("LeRobot environment", name, registered_types())
    theirs = RegisteredConfig.get_choice_class(name)
    hints, entries = get_type_hints(theirs), []
    for each in fields(theirs):
        if each.init and each.name not in _NOT_SETTINGS:
            default = each.default if each.default_factory is MISSING else each.default_factory()
            default = None if default is MISSING else default
            hint = hints[each.name] if hints[each.name] in _PLAIN else Any
            fresh = partial(json.loads, json.dumps(draccus.encode(default)))
            hint = hint if default is not None or hint is Any else hint | None
            entries.append((each.name, hint, field(default_factory=fresh)))
    own = {"lerobot_type": name}
    return make_dataclass(name, entries, bases=(LeRobotConfig,), namespace=own, kw_only=True, module=__name__)


def _rebuilt(name: str, values: dict[str, Any]) -> LeRobotConfig:
    return settings_class(name)(**values)


@cache
def _surveyed(name: str, settings: str) -> Survey:
    values = json.loads(settings)
    tasks = values.pop("tasks")
    if tasks is not None and (not tasks or len(set(tasks)) < len(tasks)):
        raise InputError(f"env.tasks={tasks} must name at least one task, and each only once.")
    try:
        kind = RegisteredConfig.get_choice_class(name)
        configs = [draccus.decode(kind, values | {"task": task}) for task in tasks or [values["task"]]]
        return survey(name, configs)
    except InputError:
        raise
    except Exception as error:  # Each simulator has errors of its own.
        cause: Any = error.__cause__ if isinstance(error, draccus.utils.DraccusException) else None
        raise InputError(
            f"LeRobot cannot start env={name} ({first_line(cause or error)}). Install its simulator, "
            "or correct its settings, which `--cfg job` lists."
        ) from error
