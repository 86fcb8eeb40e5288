"""What one policy and method did under one fault."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vla_robust.metrics.indicators import NAMES, indicator_vector
from vla_robust.metrics.statistics import mean_interval, rate_interval
from vla_robust.records.row import Row
from vla_robust.reporting.replans import AROUND_ONSET, mean
from vla_robust.reporting.results import Arm, Condition, Episode

SCOPES = ("episode", "window")


class Cell:
    """A cell's rows as arrays, in an order that does not depend on the files'. NaN is not measured.

    Args:
        events: those that trial sheets count beside the indicators.
        anytime: whether the number of rows may depend on their results.
    """

    def __init__(
        self,
        arm: Arm,
        condition: Condition,
        rows: Mapping[Episode, Row],
        events: Sequence[str] = (),
        anytime: bool = False,
    ) -> None:
        self.arm, self.condition, self.names = arm, condition, (*NAMES, *events)
        self.index = {episode: place for place, episode in enumerate(sorted(rows))}
        self.rows = [rows[episode] for episode in self.index]
        self.anytime, found = anytime, {episode[-1] for episode in rows}
        self.seeds = [seed for seed in arm.seeds or [""] if seed in found]
        self.success = np.array([row["success"] for row in self.rows], float)
        self.indicators = {
            scope: np.array([_vector(row, scope, events) for row in self.rows], float) for scope in SCOPES
        }

    def describe(self, clean: "Cell | None") -> dict[str, Any]:
        """The cell's entry in the summary. `clean` is the same policy and method with no fault."""
        low, high = self._interval()
        windows = [row["window_steps"] for row in self.rows if row["fault_began"] is not False]
        switches = [row["gripper_switches"] for row in self.rows]
        return {
            "arm": self.arm.label,
            "fault": self.condition.label,
            "episodes": len(self.rows),
            "successes": int(self.success.sum()),
            "success": mean(self.success),
            "low": low,
            "high": high,
            "progress": mean([row["progress"] for row in self.rows]),
            "steps": mean([row["steps"] for row in self.rows]),
            "window_steps": mean(windows),
            "ended_before_fault": sum(row["fault_began"] is False for row in self.rows),
            "gripper_never_switched": None if None in switches else switches.count(0),
            "indicators": {scope: self._indicator_means(scope) for scope in SCOPES},
            "seeds": by_seed(self.success, [key[-1] for key in self.index], self.seeds, "success"),
            "tasks": self._tasks(),
            "gaps": self._gaps(clean),
        }

    def _interval(self) -> tuple[float, float]:
        if len(self.seeds) < 2:
            return rate_interval(int(self.success.sum()), len(self.rows), self.anytime)
        states = np.unique([str(key[:2]) for key in self.index], return_inverse=True)[1]
        return mean_interval(self.success, (0, 1), states, [key[-1] for key in self.index], self.anytime)

    def _indicator_means(self, scope: str) -> dict[str, dict[str, Any]]:
        measured = [values[~np.isnan(values)] for values in self.indicators[scope].T]
        return {
            name: {"mean": mean(values), "episodes": len(values)}
            for name, values in zip(self.names, measured, strict=True)
        }

    def _tasks(self) -> list[dict[str, Any]]:
        outcomes = defaultdict(list)
        for row in self.rows:
            outcomes[row["task"]].append(row["success"])
        return [
            {"task": task, "episodes": len(won), "successes": sum(won), "success": sum(won) / len(won)}
            for task, won in outcomes.items()
        ]

    def _gaps(self, clean: "Cell | None") -> list[dict[str, Any]]:
        """The mean gap by replans since the first faulty one, and at the same replans with no fault."""
        faulted: dict[int, list[float]] = defaultdict(list)
        control: dict[int, list[float | None]] = defaultdict(list)
        for episode, row in zip(self.index, self.rows, strict=True):
            if not row["fault_began"] or row["onset"] is None:
                continue
            first = math.ceil(row["onset"] / self.arm.settings["executed_steps"])
            twin = clean.rows[clean.index[episode]]["gaps"] if clean and episode in clean.index else []
            for offset in AROUND_ONSET:
                replan = first + offset
                if 0 <= replan < len(row["gaps"]) and (gap := row["gaps"][replan]) is not None:
                    faulted[offset].append(gap)
                    control[offset] += twin[replan : replan + 1]
        return [
            {"replan": offset, "episodes": len(gaps), "gap": mean(gaps), "clean": mean(control[offset])}
            for offset, gaps in sorted(faulted.items())
        ]


def by_seed(
    values: np.ndarray, seeds: Sequence[str], order: Sequence[str], name: str
) -> list[dict[str, Any]]:
    """Each training seed's mean, under `name`. A checkpoint that stands alone has none."""
    own = {seed: values[np.array(seeds) == seed] for seed in order if seed}
    return [{"seed": seed, "episodes": len(found), name: mean(found)} for seed, found in own.items()]


def _vector(row: Mapping[str, Any], scope: str, events: Sequence[str]) -> list[float | None]:
    measured = row["indicators"][scope] or {}
    counted = row.get("events", {}) if scope == "episode" else {}
    values = indicator_vector(row["success"], measured)
    if "trial" in row and row["success"] and measured:
        # In a simulator, an event with no value could not have happened. On a sheet it may have, unrecorded.
        marks = [*measured.values(), *counted.values()]
        values[NAMES.index("unsafe_success")] = None if None in marks else float(any(marks))
    return [*values, *map(counted.get, events)]
