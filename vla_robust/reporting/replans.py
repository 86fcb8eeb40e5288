"""The traces of many episodes as flat arrays, with each replan's place against its episode's onset."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vla_robust.records.row import Row
from vla_robust.records.runs import Run, Traces

AROUND_ONSET = range(-6, 11)
"""The replans that a curve shows. 0 is the first faulty one."""


@dataclass(frozen=True)
class Traced:
    run: Run
    row: Row
    traces: Traces
    counts: bool
    """False for an episode that an earlier run gives already."""
    training_seed: str = ""

    @property
    def start(self) -> tuple[str, int, int, str]:
        return self.row["task"], self.row["episode"], self.row["seed"], self.training_seed

    @property
    def replans(self) -> int:
        return len(next(iter(self.traces.values())))

    @property
    def onset(self) -> float:
        """The first faulty replan. It is infinite if there was none, so that every replan is before it."""
        if not self.row["fault_began"] or self.row["onset"] is None:
            return math.inf
        return math.ceil(self.row["onset"] / self.run.settings["executed_steps"])


class Replans:
    """Arrays have an entry for every replan of every episode, but for `onsets`. NaN is not traced."""

    def __init__(self, episodes: Sequence[Traced]) -> None:
        self.episodes = episodes
        self.names = list(dict.fromkeys(name for episode in episodes for name in episode.traces))
        self.onsets = np.array([episode.onset for episode in episodes], float)
        self._lengths = np.array([episode.replans for episode in episodes])
        self.episode = np.repeat(np.arange(len(episodes)), self._lengths)
        self.index = np.arange(len(self.episode)) - (self._lengths.cumsum() - self._lengths)[self.episode]
        self.since_onset = self.index - self.onsets[self.episode]

    def __getitem__(self, name: str) -> np.ndarray:
        absent = np.full(self._lengths.max(), np.nan)
        return np.concatenate([each.traces.get(name, absent[: each.replans]) for each in self.episodes])

    def flagged(self, names: Sequence[str]) -> np.ndarray:
        """Where any of these traces is true."""
        found = np.zeros(len(self.index), bool)
        for name in set(names) & set(self.names):
            found |= self[name] > 0
        return found

    def first(self, found: np.ndarray) -> np.ndarray:
        """The places at which `found` is true for the first time in an episode."""
        places = np.flatnonzero(found)
        return places[np.unique(self.episode[places], return_index=True)[1]]

    def curve(self, values: np.ndarray) -> list[dict[str, Any]]:
        """The mean, median and quartiles over episodes, by replans since the onset."""
        near = np.isin(self.since_onset, AROUND_ONSET) & np.isfinite(values)
        offsets, values, points = self.since_onset[near], values[near], []
        for offset in np.unique(offsets):
            there = values[offsets == offset]
            low, median, high = np.quantile(there, [0.25, 0.5, 0.75]).tolist()
            points.append(
                {"replan": int(offset), "episodes": len(there), "mean": float(there.mean())}
                | {"low": low, "median": median, "high": high}
            )
        return points


def mean(values: Sequence[float | None] | np.ndarray) -> float | None:
    """Of those that were measured."""
    numbers = np.asarray(values, float)
    measured = numbers[np.isfinite(numbers)]
    return float(measured.mean()) if len(measured) else None


def quantile(values: np.ndarray, share: float = 0.5) -> float | None:
    measured = values[np.isfinite(values)]
    return float(np.quantile(measured, share)) if len(measured) else None
