"""The user's plan of real trials, and the random order in which to run them."""

import math
import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import count, product
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from vla_robust.core.numbers import real_number
from vla_robust.core.seeding import keyed_seed
from vla_robust.errors import InputError, unknown
from vla_robust.faults import CLEAN
from vla_robust.metrics.indicators import INDICATORS, OPERATOR_LABELS
from vla_robust.records.manifest import Trial
from vla_robust.sheets.blinding import MOST_ARMS
from vla_robust.sheets.cells import fold, read_mark

MOST_TRIALS = 10_000
_REQUIRED = ("tasks", "placements")
_DEFAULTS = {"robot": "a real robot", "policies": "policy", "methods": "frozen", "faults": CLEAN, "seed": "0"}
_OPTIONAL = ("events", "exports", "inject", "onset", "options", "sequential", "margin", "blind")
ONSET = 2.0
"""Seconds before an injected fault begins, so that an adapter has seen clean frames first."""
EMERGENCY_STOP = "emergency stop"
COLUMNS = ("trial", "task", "placement", "fault", "policy", "method", "done", "contact", "drop", "notes")


class _Loader(yaml.BaseLoader):
    """Every value stays text, so `no` and `1.10` are labels. No key replaces an earlier one."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        keys = [key.value for key, _ in node.value]
        if len(mapping) < len(keys):
            raise InputError(f"{max(keys, key=keys.count)!r} is given twice. Rename or remove one.")
        return mapping


@dataclass(frozen=True)
class Rollout:
    """How the trials are started. It may change after the sheet is written, as when an export moves.

    Attributes:
        exports: the folder of each policy and method, under `arm_label`.
        inject: for a fault's label, the fault that the export puts into the frames.
        options: the robot's own options for `lerobot-rollout`.
    """

    exports: dict[str, str]
    inject: dict[str, str]
    onset: float
    options: list[str]


class Plan(NamedTuple):
    settings: dict[str, Any]
    """As the manifest holds them."""
    rollout: Rollout


def arm_label(settings: Mapping[str, Any], policy: str, method: str) -> str:
    """Of the policy and the method, those that vary."""
    if len(settings["policies"]) == 1:
        return method
    return policy if len(settings["methods"]) == 1 else f"{policy}/{method}"


def read_plan(path: Path) -> Plan:
    try:
        with path.open("rb") as file:
            given = yaml.load(file, _Loader)
        settings = _settings(given)
        return Plan(settings, _rollout(given, settings, path.parent))
    except OSError as error:
        raise InputError(f"Cannot read plan={path}: {error.strerror}. Name a YAML file.") from None
    except yaml.YAMLError as error:
        raise InputError(f"plan={path} is not YAML in UTF-8. Correct it, or name another.\n{error}") from None
    except InputError as error:
        raise InputError(f"In plan={path}: {error}") from None


def draw_trials(settings: Mapping[str, Any]) -> list[Trial]:
    """A block is one placement of one task. Its faults come in random order, as do the methods in each.

    Every draw is independent of the others, which keeps the paired tests exact when the robot drifts.
    On a sheet that may stop early, the tasks take turns.
    """

    def shuffled[T](items: Iterable[T], *key: str) -> list[T]:
        return sorted(items, key=lambda item: keyed_seed(settings["seed"], "trials", *key, repr(item)))

    names = (f"T{number:03}" for number in count(1))
    arms = list(product(settings["policies"], settings["methods"]))
    blocks = list(product(settings["subgoals"], settings["placements"]))
    if settings.get("sequential"):
        blocks = [(task, placement) for placement in settings["placements"] for task in settings["subgoals"]]
    return [
        Trial(trial=next(names), task=task, placement=placement, fault=fault, policy=policy, method=method)
        for task, placement in blocks
        for fault in shuffled(settings["faults"], task, placement)
        for policy, method in shuffled(arms, task, placement, fault)
    ]


def _settings(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise InputError("There are no settings. `python -m vla_robust.trials --help` shows a plan.")
    if strangers := given.keys() - {*(known := [*_REQUIRED, *_DEFAULTS, *_OPTIONAL])}:
        raise unknown("setting", min(strangers), known)
    if missing := [name for name in _REQUIRED if name not in given]:
        raise InputError(f"{missing[0]} is missing. `python -m vla_robust.trials --help` shows a plan.")
    plan = _DEFAULTS | given
    subgoals = _subgoals(plan["tasks"])
    axes = {axis: _described(axis, plan[axis]) for axis in ("policies", "methods", "faults")}
    placements = plan["placements"]
    places = len(placements) if isinstance(placements, list) else _whole("placements", placements, 1)
    if (total := places * len(subgoals) * math.prod(map(len, axes.values()))) > MOST_TRIALS:
        raise InputError(f"That makes {total:,} trials, and a sheet holds {MOST_TRIALS:,}. Plan fewer.")
    if not isinstance(placements, list):
        placements = [str(number + 1) for number in range(places)]
    return {
        "env": {"name": _labels("robot", [plan["robot"]])[0], "tasks": list(subgoals)},
        **axes,
        "subgoals": subgoals,
        "placements": _labels("placements", placements),
        "episodes": places * len(subgoals),
        "seed": _whole("seed", plan["seed"], 0),
        **({"events": events} if (events := _events(plan.get("events"))) else {}),
        **_design(plan, len(axes["policies"]) * len(axes["methods"])),
    }


def _design(plan: Mapping[str, Any], arms: int) -> dict[str, Any]:
    """Only what the plan sets, so that a plan without it still matches its stored sheet."""
    design: dict[str, Any] = {}
    for name in ("sequential", "blind"):
        try:
            design |= {} if (given := read_mark(str(plan.get(name, "")))) is None else {name: given}
        except ValueError:
            raise InputError(f"{name} is {plan[name]!r}. Write true or false.") from None
        if given and not 2 <= arms <= MOST_ARMS:
            raise InputError(
                f"{name} needs from 2 to {MOST_ARMS} policies or methods to compare, not {arms}."
            )
    if "margin" in plan:
        design["margin"] = real_number(
            "margin, a share of full progress,", str(plan["margin"]).replace(",", "."), 0, 0.5
        )
    return design


def _events(given: Any) -> list[str]:
    """Those that every sheet has may be listed too."""
    names = _labels("events", [given] if isinstance(given, str) else given) if given else []
    usual = {fold(name) for name in ("contact", "drop", EMERGENCY_STOP)}
    names = [name for name in names if fold(name) not in usual]
    for name in names:
        if fold(name) in (*COLUMNS, *INDICATORS, *OPERATOR_LABELS) or fold(name).startswith("goal:"):
            raise InputError(f"The event {name!r} has the name of another column or figure. Rename it.")
    return names


def _rollout(given: Mapping[str, Any], settings: Mapping[str, Any], folder: Path) -> Rollout:
    arms = [arm_label(settings, *arm) for arm in product(settings["policies"], settings["methods"])]
    exports = _texts("exports", given.get("exports") or {}, arms)
    if exports and (missing := [arm for arm in arms if arm not in exports]):
        raise InputError(f"exports has no folder for {missing[0]!r}. Give one for each of {', '.join(arms)}.")
    options = given.get("options", "")
    try:
        words = [*map(str, options)] if isinstance(options, list) else shlex.split(options)
    except (ValueError, AttributeError) as error:
        raise InputError(f"options is {options!r} ({error}). Write them as on a command line.") from None
    return Rollout(
        {arm: str(folder / Path(export).expanduser()) for arm, export in exports.items()},
        _texts("inject", given.get("inject") or {}, settings["faults"]),
        real_number("onset", str(given.get("onset", ONSET)).replace(",", "."), 0, 3600),
        words,
    )


def _texts(name: str, given: Any, labels: Collection[str]) -> dict[str, str]:
    if not isinstance(given, dict) or not all(isinstance(text, str) and text for text in given.values()):
        raise InputError(
            f"{name} needs a line of text for each label, as in `{name}: {{{min(labels)}: ...}}`."
        )
    if strangers := given.keys() - {*labels}:
        raise unknown(f"label in {name}:", min(strangers), labels)
    return given


def _described(axis: str, given: Any) -> dict[str, dict[str, str]]:
    """From one label, a list of them, or a mapping from each to a line about it."""
    labels = _labels(axis, [given] if isinstance(given, str) else given)
    about = given if isinstance(given, dict) else dict.fromkeys(labels, "")
    if not all(isinstance(text, str) for text in about.values()):
        raise InputError(f"{axis} takes labels, each with at most a line of text. Put that line in quotes.")
    return {label: {"description": about[label]} for label in labels}


def _subgoals(tasks: Any) -> dict[str, dict[str, float]]:
    if not isinstance(tasks, dict):
        raise InputError("tasks needs each task's sub-goals, as in `tasks: {stack: {grasp: 1, place: 2}}`.")
    weights = {}
    for task in _labels("tasks", tasks):
        goals = tasks[task]
        names = _labels(f"the sub-goals of {task!r}", goals)
        weights[task] = {
            name: _weight(name, goals[name]) if isinstance(goals, dict) else 1.0 for name in names
        }
    # Tasks share the column of a sub-goal that they both have.
    _labels("the sub-goals", list(dict.fromkeys(name for goals in weights.values() for name in goals)))
    return weights


def _labels(kind: str, given: Any) -> list[str]:
    if not given or isinstance(given, str):
        raise InputError(f"Give one name or more for {kind}, as in [first, second].")
    seen: dict[str, str] = {}
    for label in given:
        if not isinstance(label, str) or not label.isprintable() or not fold(label):
            raise InputError(f"{label!r} in {kind} is not a name. Write one line of text, in quotes.")
        if fold(label) in seen:
            raise InputError(
                f"{seen[fold(label)]!r} and {label!r} in {kind} are the same on a sheet, where letter case "
                "and spaces do not count. Rename one."
            )
        seen[fold(label)] = label
    return list(seen.values())


def _weight(name: str, given: Any) -> float:
    return real_number(f"The weight of {name!r}", str(given).replace(",", "."), 1e-9, 1e9)


def _whole(name: str, given: Any, least: int) -> int:
    if not (isinstance(given, str) and given.isdecimal() and len(given) < 20 and int(given) >= least):
        raise InputError(f"{name} is {given!r}. Give a whole number from {least} up.")
    return int(given)
