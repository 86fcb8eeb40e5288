"""The shares of attention and the paired views, from the traces of their methods."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from vla_robust.metrics.sizes import size_interval
from vla_robust.records.row import ATTENTION, FOLLOWS, GRIPPER_CLOSED, GRIPPER_COMMAND, GRIPPER_DEAD_BAND
from vla_robust.reporting.replans import Traced
from vla_robust.reporting.results import Results

PHASES = ("approach", "grasp", "transport", "release")
QUARTERS = ("0–25%", "25–50%", "50–75%", "75–100%")
_Entry = dict[str, Any]


def describe_attention(results: Results) -> dict[str, list[_Entry]]:
    """The summary's "attention" and "paired_views". Under a fault, they count from its onset on."""
    shares, views = [], []
    for condition in results.conditions:
        for arm in results.arms:
            place = {"arm": arm.label, "fault": condition.label}
            counted = (each for each in results.traces.get((arm, condition), []) if each.counts)
            episodes = sorted(counted, key=lambda each: each.start)
            by_input, by_phase = defaultdict(list), defaultdict(list)
            for episode in episodes:
                for name, values in _traced(episode, ATTENTION, condition.clean):
                    by_input[name].append((episode, values))
                for name, values in _traced(episode, FOLLOWS, condition.clean):
                    phases = task_phases(episode)
                    for phase in (*PHASES, *QUARTERS):
                        by_phase[phase, name].append((episode, values[phases == phase]))
            shares += [place | {"input": name} | each for name in by_input for each in _mean(by_input[name])]
            views += [
                place | {"phase": phase, "camera": name} | each
                for phase, name in sorted(by_phase, key=lambda key: (*PHASES, *QUARTERS).index(key[0]))
                for each in _mean(by_phase[phase, name])
            ]
    return {"attention": shares, "paired_views": views}


def task_phases(episode: Traced) -> np.ndarray:
    """Each replan's phase. A grasp or a release is the replan of the gripper's switch, and one on each side.

    Where nothing says which commands close a gripper, the phases are the quarters of the episode.
    """
    if GRIPPER_CLOSED in episode.traces:
        commands = episode.traces[GRIPPER_CLOSED]
    elif episode.row.get("gripper_switches") is not None:
        commands = episode.traces[GRIPPER_COMMAND]
    else:
        return np.array(QUARTERS)[4 * np.arange(episode.replans) // episode.replans]
    # A hold traces nothing, and keeps the grip.
    latest = np.maximum.accumulate(np.where(np.isfinite(commands), np.arange(len(commands)), 0))
    closed = commands[latest] > GRIPPER_DEAD_BAND
    phases = np.where(closed, 2, 0)
    for switch in np.flatnonzero(np.diff(closed)) + 1:
        phases[switch - 1 : switch + 2] = 1 if closed[switch] else 3
    return np.array(PHASES)[phases]


def _traced(episode: Traced, prefix: str, clean: bool) -> Iterator[tuple[str, np.ndarray]]:
    for name, values in episode.traces.items():
        if name.startswith(prefix):
            counts = np.arange(len(values)) >= (0 if clean else episode.onset)
            yield name.removeprefix(prefix), np.where(counts, values, np.nan)


def _mean(episodes: Iterable[tuple[Traced, np.ndarray]]) -> Iterator[_Entry]:
    """Nothing, if nothing was measured. Each episode weighs the same, since failures have more replans."""
    measured = [(each, known) for each, values in episodes if len(known := values[np.isfinite(values)])]
    if measured:
        seeds = [each.training_seed for each, _ in measured]
        share, low, high = size_interval(
            [values.mean() for _, values in measured],
            [repr(each.start[:2]) for each, _ in measured],
            seeds if len({*seeds}) > 1 else None,
        )
        known_ends = 0 < high - low < math.inf  # Episodes that all agree say nothing of the spread.
        yield {
            "episodes": len(measured),
            "replans": sum(len(values) for _, values in measured),
            "share": share,
            "low": max(low, 0.0) if known_ends else None,
            "high": min(high, 1.0) if known_ends else None,
        }
