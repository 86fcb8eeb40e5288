"""From a command line, through Hydra, to a checked dataclass."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from functools import partial
from textwrap import fill
from typing import Any, get_origin

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import CompactHydraException, HydraException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from vla_robust.cli.overrides import check_keys, prepare_arguments
from vla_robust.cli.sweeps import check_launcher, noted_policies, sweep_jobs, was_submitted
from vla_robust.core.yaml_files import shipped
from vla_robust.envs.catalogue import ENVIRONMENTS, environment_class, offered_environments
from vla_robust.errors import InputError, SimulatorError
from vla_robust.workflows.fit.recipes import RESOLVERS, check_sections
from vla_robust.workflows.parsing import plain_type


def launch(
    command: Callable[[Any], object], schema: type, about: str | None, overlay: str | None = None
) -> None:
    """Run `command` on the settings of this process's command line. `overlay` is "recipe" or "preset"."""
    if not {"--help", "-h"}.isdisjoint(sys.argv[1:]):  # Hydra would first take a second to list its groups.
        print(_help(schema, about or "", overlay))
        sys.exit(0)
    with _reported():
        register(schema, overlay, sys.argv[1:])
        check_launcher(sys.argv[1:])
        if overlay == "recipe":  # The section of another recipe is None, on which Hydra would crash.
            given = dict(argument.lstrip("+").partition("=")[::2] for argument in sys.argv[1:])
            check_sections(given, given.get("recipe"))
    sys.argv[1:] = prepare_arguments(sys.argv[1:], schema)

    @hydra.main(version_base="1.3", config_name="command")
    def main(config: DictConfig) -> None:
        with _reported():
            command(to_settings(config))

    main()


class CheckSweep(Callback):
    """Builds every job's settings before the first is started, so that a typo waits in no queue."""

    def on_multirun_start(self, config: DictConfig, **given: Any) -> None:
        # Hydra turns a callback's exception into a warning. Its own errors it meets again, and reports.
        with _reported(), suppress(HydraException):
            jobs = [to_settings(job) for job in sweep_jobs(config, given["config_name"])]
            if folder := config.hydra.launcher.get("submitit_folder"):
                print(f"Submitting {len(jobs)} jobs. Their logs will be in {folder}.", flush=True)

    def on_multirun_end(self, config: DictConfig, **given: Any) -> None:
        """A sweep of `fit` over seeds ends in one report."""
        if policies := noted_policies(config):
            from vla_robust.workflows.fit.seeds import report_sweep

            with _reported():
                report_sweep(policies, to_settings(next(sweep_jobs(config, given["config_name"]))))


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except (InputError, SimulatorError) as error:
        print(f"Error: {error}", file=sys.stderr)
        if was_submitted():  # An exception travels back to the terminal that submitted it. An exit does not.
            raise CompactHydraException(f"Error: {error}") from None
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        print("\nStopped. The same command resumes.", file=sys.stderr)
        sys.exit(130)


def register(schema: type, overlay: str | None, arguments: Sequence[str] = ()) -> None:
    """Fill Hydra's store, which is global and therefore left alone until a command runs."""
    for name, resolver in RESOLVERS.items():
        OmegaConf.register_new_resolver(name, _resolve(resolver), replace=True)
    store = ConfigStore.instance()
    takes_env = "env" in schema.__dataclass_fields__  # type: ignore[attr-defined]
    # Another package's environment may be slow to import, or broken, so it is loaded only when it is named.
    chosen = [re.sub(r"\w+\(|\w*\*\w*", " ", each[4:]) for each in arguments if each.startswith("env=")]
    named = [word for each in chosen for word in re.findall(r"[\w.-]+", each)]  # Also those of a sweep.
    for name in (*ENVIRONMENTS, *named) if takes_env else ():
        store.store(name, environment_class(name), group="env")
    for name, file in shipped(overlay).items() if overlay else ():
        store.store(name, OmegaConf.load(file), group=overlay, package="_global_")
    store.store("settings", schema, package="_global_")
    defaults: list[Any] = ["settings", "_self_"]
    defaults += [{"env": "tabletop"}] if takes_env else []
    defaults += [{overlay: None}] if overlay else []
    quiet = {
        "run": {"dir": "."},
        "sweep": {"dir": "outputs/sweeps/${now:%Y-%m-%d_%H-%M-%S}"},
        "output_subdir": None,
        "job": {"name": "vla_robust"},
        "callbacks": {"check_sweep": {"_target_": f"{__name__}.{CheckSweep.__name__}"}},
    }
    defaults += [{"override hydra/job_logging": "none"}, {"override hydra/hydra_logging": "none"}]
    empty: dict[str, Any] = {name: {} for name in _mappings(schema)}
    store.store("command", {"defaults": defaults, "hydra": quiet, **empty})


def _help(schema: Any, about: str, overlay: str | None) -> str:
    """`about` is a command's docstring: a summary, examples, and any notes."""
    summary, _, rest = about.strip().partition("\n\n")
    examples, _, notes = rest.partition("\n\n")
    settings = [each.name for each in fields(schema)]
    environments = [*sorted(ENVIRONMENTS), *offered_environments(), "or any type of LeRobot's"]
    lists = {"env": environments} if "env" in settings else {}
    lists |= {overlay: [*shipped(overlay)]} if overlay else {}
    lists["Settings"] = settings
    wrapped = [
        fill(f"{key}: {', '.join(names)}", 100, subsequent_indent="  ") for key, names in lists.items()
    ]
    ending = "Change a setting with key=value. To see every setting and its value, add: --cfg job"
    return "\n\n".join(filter(None, [examples, summary, notes, "\n".join(wrapped), ending]))


def _resolve(resolver: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values, _root_: resolver(partial(OmegaConf.select, _root_), *values)


def _mappings(schema: Any) -> list[str]:
    """Hydra cannot put entries into a mapping that is None, so these are empty until it is done."""
    unset = [each for each in fields(schema) if each.default is None]
    return [each.name for each in unset if get_origin(plain_type(each.type)) is dict]


def to_settings(config: DictConfig) -> Any:
    check_keys(config)
    for name in _mappings(OmegaConf.get_type(config)):
        config[name] = config[name] or None
    return OmegaConf.to_object(config)


def was_set(key: str) -> bool:
    """Whether the command line names `key` or something under it."""
    return any(re.match(rf"\+*{key}[.=]", override) for override in HydraConfig.get().overrides.task)
