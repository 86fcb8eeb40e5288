"""Distances between actions, in a unit that compares across joints, kinds of control and robots."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from vla_robust.actuation import GRIPPER, Actuation
from vla_robust.core.observation import ACTION, STATE
from vla_robust.data.source import DatasetSource

SPAN = 0.5
"""In seconds. An entry's unit is how much its recorded command changes in this time, as an RMS."""
SMALL, ROUGHER, NOISE = 1 / 5, 1.5, 0.8
"""An entry is still if it changes this little beside the busiest of its kind, and trembles: it is this much
rougher than that one, or one step brings this share of the whole span's change."""
MOST_ROWS = 200_000


@dataclass(frozen=True)
class ActionScale:
    """Each array has a value for each entry of the action, in the robot's units.

    The unit needs no knowledge of what an entry commands. For a position it is the usual travel, for an
    increment about the usual speed, and for a gripper a good part of its stroke.
    """

    names: Sequence[str]
    units: np.ndarray
    still: np.ndarray
    """Entries that the recording leaves at rest. Their own unit would be noise, so they take the others'."""
    grippers: np.ndarray
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray

    @classmethod
    def of(cls, actions: np.ndarray, episodes: np.ndarray, fps: float, names: Sequence[str]) -> Self:
        """`actions` is rows × entries, in order, and `episodes` has each row's episode."""
        rows = _spread(len(actions))
        # A glitch of a few frames must not set the unit.
        low = np.quantile(actions[rows], 0.001, axis=0, method="lower").astype(float)
        high = np.quantile(actions[rows], 0.999, axis=0, method="higher").astype(float)

        def change(lag: int) -> np.ndarray:
            starts = rows[rows + lag < len(actions)]
            starts = starts[episodes[starts] == episodes[starts + lag]]
            moves = actions[starts + lag].clip(low, high) - actions[starts].clip(low, high)
            return np.sqrt(np.square(moves).sum(axis=0) / max(len(moves), 1))

        longest = int(np.unique_counts(episodes).counts.max())
        units, values = change(max(1, min(round(SPAN * fps), longest // 2))), actions[rows].clip(low, high)
        units[units <= 1e-6 * np.maximum(abs(low), abs(high))] = 0  # The recording is rounded to fp32.
        grippers = np.array([bool(GRIPPER.search(name)) for name in names])
        if not grippers.any():
            at_an_end = np.minimum(values - low, high - values) <= (high - low) / 20
            grippers = (units > 0) & (at_an_end.mean(axis=0) > 0.95)
        still = _still(units, change(1) / np.where(units > 0, units, np.inf), grippers)
        for kind in (grippers, ~grippers):
            peers = units[kind & ~still] if (kind & ~still).any() else units[~still]
            units[kind & still] = np.median(peers) if len(peers) else 1
        return cls(names, units, still, grippers, low, high, values.mean(axis=0))

    @classmethod
    def of_dataset(cls, dataset: DatasetSource) -> Self:
        rows = dataset.rows
        names = dataset.names(ACTION) or [f"action_{index}" for index in range(dataset.width(ACTION))]
        return cls.of(rows.vectors[ACTION], rows.episodes, dataset.fps, names)

    def by_entry(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The mean distance of each entry, over the steps that both have."""
        steps = min(len(first), len(second))
        return (abs(first[:steps] - second[:steps]) / self.units).mean(axis=0)

    def distance(self, first: np.ndarray, second: np.ndarray) -> float:
        """Per moving entry. An idle arm does not dilute it, and yet counts if it is set in motion."""
        return float(self.by_entry(first, second).sum() / max(1, (~self.still).sum()))

    def flips(self, first: np.ndarray, second: np.ndarray) -> float | None:
        """The share of steps at which some gripper is open in one and closed in the other."""
        if not (used := self.grippers & ~self.still).any():
            return None
        middle, stroke = (self.low + self.high) / 2, self.high - self.low
        flipped = ((first > middle) != (second > middle)) & (abs(first - second) > stroke / 4)
        return float(flipped[:, used].any(axis=1).mean())

    def actuation(self, dataset: DatasetSource) -> Actuation:
        """What a hold would send. No arm moves here, so unlike `export` this guesses from the recording."""
        rows = _spread(dataset.frames)
        states, actions = (dataset.rows.vectors[key][rows] for key in (STATE, ACTION))
        increments = []
        # An increment goes both ways.
        for index in np.flatnonzero(
            ~self.grippers & (abs(self.low + self.high) < 0.8 * (self.high - self.low))
        ).tolist():
            # The state follows a position, which is then nearer to some reading than to zero.
            action = actions[:, index, None]
            if abs(action - states).mean(axis=0).min() > abs(action).mean() / 2:
                increments.append(index)
        first = actions[0].tolist()
        return Actuation(increments, resting={i: first[i] for i in range(len(first)) if i not in increments})

    def describe(self) -> dict[str, Any]:
        return {
            "units": {name: float(f"{unit:.4g}") for name, unit in zip(self.names, self.units, strict=True)},
            "still": [self.names[index] for index in np.flatnonzero(self.still).tolist()],
            "grippers": [self.names[index] for index in np.flatnonzero(self.grippers).tolist()],
        }


def _spread(rows: int) -> np.ndarray:
    return np.linspace(0, rows - 1, min(rows, MOST_ROWS)).round().astype(int)


def _still(change: np.ndarray, roughness: np.ndarray, grippers: np.ndarray) -> np.ndarray:
    """Being small is not enough: an entry may be in metres beside others in degrees."""
    still = change == 0
    for kind in (grippers, ~grippers):
        # A gripper has units of its own, unless it only trembles.
        moves = kind & (change > 0) & ((roughness < NOISE) | ~grippers)
        busiest = np.argmax(change * moves if moves.any() else change)
        trembles = roughness > min(ROUGHER * roughness[busiest], NOISE)
        still |= kind & (change < SMALL * change[busiest]) & trembles
    return still
