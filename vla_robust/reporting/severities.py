"""Finds the faults that differ only in severity, and describes each variant's curve over them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from vla_robust.metrics.severity import area, half_point
from vla_robust.metrics.statistics import mean_interval
from vla_robust.reporting.cells import Cell
from vla_robust.reporting.results import Arm, Condition

AXES = {
    "severity": "Severity",
    "steps": "Delay (steps)",
    "sigma": "Noise (grey levels)",
    "size": "Blur size (px)",
    "iterations": "Attack iterations",
    "bias": "Action bias",
}
"""The settings of a fault that a sweep can vary."""


def describe_severities(cells: Mapping[tuple[Arm, Condition], Cell]) -> Iterator[dict[str, Any]]:
    arms, conditions = dict.fromkeys(key[0] for key in cells), [*dict.fromkeys(key[1] for key in cells)]
    for name, axis, sweep in find_sweeps(conditions):
        for arm in arms:
            own = {value: cells[arm, each] for value, each in sorted(sweep.items()) if (arm, each) in cells}
            clean = next(
                (cells[arm, each] for each in conditions if each.clean and (arm, each) in cells), None
            )
            if len(own) > 1 and (figures := _figures(own, clean)):
                points = [{"severity": value, "fault": cell.condition.label} for value, cell in own.items()]
                yield {"arm": arm.label, "fault": name, "axis": axis, "points": points} | figures


def _figures(curve: Mapping[float, Cell], clean: Cell | None) -> dict[str, Any] | None:
    """On the episodes that every point has."""
    cells = [*curve.values(), *([clean] if clean else [])]
    episodes = [key for key in cells[0].index if all(key in cell.index for cell in cells)]
    if not episodes:
        return None
    severities = np.array(list(curve), float)
    success = np.array([[cell.success[cell.index[key]] for cell in cells] for key in episodes])
    interval = partial(
        mean_interval,
        states=np.unique([str(key[:2]) for key in episodes], return_inverse=True)[1],
        seeds=[key[-1] for key in episodes],
        anytime=cells[0].anytime,
    )
    swept, half = success[:, : len(curve)], None
    if clean and success[:, -1].any():
        half = half_point(severities, swept, success[:, -1], interval)
    return {
        "episodes": len(episodes),
        "first": min(curve),
        "last": max(curve),
        **dict(zip(("area", "area_low", "area_high"), area(severities, swept, interval), strict=True)),
        **dict(zip(("half_is", "half", "half_low", "half_high"), half or [None] * 4, strict=True)),
    }


def find_sweeps(conditions: Sequence[Condition]) -> Iterator[tuple[str, str, dict[float, Condition]]]:
    families: dict[tuple[str, str], dict[float, Condition]] = defaultdict(dict)
    for condition in conditions:
        for key, value, rest in _blanked(condition.settings):
            families[key, rest].setdefault(value, condition)
    names: list[str] = []
    for (key, _), sweep in families.items():
        if len(sweep) > 1:
            name = _name(sweep)
            names.append(name)
            yield name if names.count(name) == 1 else f"{name} ({names.count(name)})", AXES[key], sweep


def _blanked(settings: Mapping[str, Any]) -> Iterator[tuple[str, float, str]]:
    """Each way to read a fault as a point of a sweep: the setting, its value, and all the rest."""
    if settings.get("bias"):
        yield "bias", settings["bias"], json.dumps({**settings, "bias": None}, sort_keys=True)
    effects = settings.get("effects", ())
    parts = defaultdict(set)
    for effect in effects:
        for key in AXES.keys() & effect.keys():
            parts[key, effect[key]].add(effect["name"])
    for (key, value), names in sorted(parts.items()):
        for swept in (each for size in range(len(names)) for each in combinations(sorted(names), size + 1)):
            # A user's function has its severity in its fingerprint too.
            rest = [
                each | {key: None, "fingerprint": None}
                if each["name"] in swept and each[key] == value
                else each
                for each in effects
            ]
            yield key, value, json.dumps({**settings, "effects": rest}, sort_keys=True)


def _name(sweep: Mapping[float, Condition]) -> str:
    """The label that its faults share but for the swept number, or else its first and last."""
    labels = [condition.label for condition in sweep.values()]
    stems = []
    for value, label in zip(sweep, labels, strict=True):
        names, at, schedule = label.partition("@")
        stems.append(re.sub(rf":{re.escape(f'{value:g}')}(?![\d.])", "", names) + at + schedule)
    common = max(stems, key=stems.count)
    return common if stems.count(common) > 1 or "+" in common else f"{labels[0]} to {labels[-1]}"
