"""From the actions of a replay to its row."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from vla_robust.control.hooks import is_alarm
from vla_robust.data.episode import Episode
from vla_robust.evaluation.episodes.recorder import traces_by_name
from vla_robust.evaluation.offline.scale import ActionScale
from vla_robust.evaluation.offline.takes import Take
from vla_robust.records.row import Alarm, Reference

DIGITS = 4
"""Enough for any effect, and too few for the last bits in which batches of different sizes differ."""


@dataclass
class Yardstick:
    """The unchanged policy in one episode, which every row of that episode is measured against.

    Attributes:
        spread: the steps of the clean rows.
        again: on clean frames with other noise. None for a policy that draws none.
        dark: with each camera black, by the dataset's name for it.
        all_dark: with all of them black, if there are several.
    """

    episode: Episode
    scale: ActionScale
    spread: list[int]
    clean: Take
    again: Take | None
    dark: Mapping[str, Take]
    all_dark: Take | None

    def shifts(self, take: Take, steps: Iterable[int]) -> dict[int, float]:
        return {step: self.scale.distance(take.actions[step], self.clean.actions[step]) for step in steps}

    def errors(self, take: Take, steps: Iterable[int]) -> dict[int, float]:
        return {step: self.scale.distance(take.actions[step], self.episode.actions[step:]) for step in steps}

    @cached_property
    def reference(self) -> Reference:
        steps, count = self.spread, self.clean.controller.executed_steps
        recorded = (self.episode.actions[step : step + count] for step in steps)
        found: Reference = {
            "action_error": _mean(self.errors(self.clean, steps).values()),
            "constant_error": _mean(
                self.scale.distance(each * 0 + self.scale.mean, each) for each in recorded
            ),
            "steps": steps,
            "camera_shifts": {
                name: [round(shift, DIGITS) for shift in self.shifts(take, steps).values()]
                for name, take in self.dark.items()
            },
        }
        if self.all_dark:
            found["all_black_shift"] = _mean(self.shifts(self.all_dark, steps).values())
        return found

    def measure(self, take: Take, shares: Mapping[int, float], onset: int | None) -> dict[str, Any]:
        """The figures of a row. `shares` has the measured steps, with the share of the episode of each."""

        def mean(values: Mapping[int, float | None], start: int = 0) -> float | None:
            known = {step: value for step, value in values.items() if value is not None and step >= start}
            weights = [shares[step] for step in known]
            return round(float(np.average([*known.values()], weights=weights)), DIGITS) if known else None

        shifts = self.shifts(take, shares)
        flips = {step: self.scale.flips(take.actions[step], self.clean.actions[step]) for step in shares}
        traces = [
            {"step": step, **trace}
            | ({"action_shift": round(shifts[step], DIGITS)} if step in shifts else {})
            for step, trace in take.traces.items()
        ]
        alarms = dict.fromkeys(name for trace in take.traces.values() for name in filter(is_alarm, trace))
        since = {step: shift for step, shift in shifts.items() if step >= (onset or 0)}
        return {
            "frames": len(shares),
            "action_shift": mean(shifts),
            "shift_from_onset": mean(shifts, onset or 0),
            "action_error": mean(self.errors(take, shares)),
            "sampling_spread": _mean(self.shifts(self.again, self.spread).values()) if self.again else 0.0,
            "gripper_flips": mean(flips),
            "held": round(len(take.held) / len(take.replans), DIGITS),
            "alarms": {name: _alarm(name, take, onset) for name in alarms},
            "worst": _worst(since) if since else None,
            "reference": self.reference,
            "traces": traces_by_name(traces),
        }


def _worst(shifts: Mapping[int, float]) -> dict[str, Any]:
    step = max(shifts, key=shifts.__getitem__)
    return {"step": step, "action_shift": round(shifts[step], DIGITS)}


def _alarm(name: str, take: Take, onset: int | None) -> Alarm:
    raised = [step for step, trace in take.traces.items() if trace.get(name)]
    since = [] if onset is None else [step - onset for step in raised if step >= onset]
    return {"false": len(since) < len(raised), "delay": min(since, default=None)}


def _mean(values: Iterable[float]) -> float:
    return round(float(np.mean([*values])), DIGITS)
