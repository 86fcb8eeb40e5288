"""`vla_robust.run_fit`: the `fit` command as a function."""

from functools import partial
from pathlib import Path
from typing import Any

from vla_robust.envs.base import EnvConfig
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.errors import InputError
from vla_robust.workflows.fit.one_shot import adapt
from vla_robust.workflows.fit.recipes import apply_recipe
from vla_robust.workflows.fit.seeds import fit_seeds
from vla_robust.workflows.fit.settings import FitConfig
from vla_robust.workflows.fit.stages import train_and_evaluate
from vla_robust.workflows.output import Output
from vla_robust.workflows.parsing import make_config


def run_fit(
    recipe: str | Path,
    policy: str | Path | None = None,
    data: str | Path | None = None,
    *,
    env: str | EnvConfig | None = None,
    output: str | Path | None = None,
    **settings: Any,
) -> Path:
    """Train by a recipe, evaluate beside the starting policy, and return the trained policy's folder.

    With `seeds`, it returns `output`, in which each seed has its `seed-N/policy`.

    Args:
        recipe: a shipped one, such as "blackout" or "dart", or the path of a recipe's file.
        data: a LeRobot dataset. None records demonstrations in `env`.
        output: the same call and code resume in it. None is a folder under `outputs/`.
        settings: the other fields of `FitConfig`. A dict changes a section: `trainer={"max_steps": 10}`.
    """
    named = {"policy": policy, "data": data, "env": env, "output": output}
    given = settings | {name: value for name, value in named.items() if value is not None}
    return fit(make_config(FitConfig, apply_recipe(recipe, given)), env is not None)


def fit(config: FitConfig, env_is_chosen: bool, in_sweep: bool = False) -> Path:
    config.check()
    fit_one = partial(_fit_one, env_is_chosen=env_is_chosen or config.env != TabletopConfig())
    if config.seeds:
        return fit_seeds(config, fit_one, in_sweep)
    return fit_one(config, Output.of(config, str(config.name), in_sweep, config.evaluation_only()))


def _fit_one(config: FitConfig, output: Output, env_is_chosen: bool) -> Path:
    if config.one_shot or config.dart:
        if config.held_out:
            raise InputError(
                f"recipe={config.name} has no use for held_out. Name its episodes in one_shot.episodes."
            )
        return adapt(config, output, env_is_chosen)
    if config.target is not None:
        raise InputError(
            f"recipe={config.name} has no use for target={config.target}. Give its dataset as `data`, or "
            "choose recipe=dart, one_shot or fla."
        )
    return train_and_evaluate(config, output, env_is_chosen)
