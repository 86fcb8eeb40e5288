"""From a robot's recorded episodes, without their glitches, to the limits on its commands and readings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vla_robust.actuation import GRIPPER, Actuation
from vla_robust.deploy.guards.readings import ignored, lag, patience
from vla_robust.deploy.limits import WIDEST_MARGIN, Limits, ReadingLimits, typical
from vla_robust.deploy.recorded.glitches import by_episode
from vla_robust.deploy.robot import SPEED
from vla_robust.errors import InputError

QUANTILE, HEADROOM = 0.995, 1.5
"""A limit is HEADROOM times this quantile of the recorded motion."""
LEAST_LEAD = 3
"""In steps. Where the recorded command is the reading itself, a loaded servo still needs some lead."""
SWITCH = 0.25
"""The mean variation, as a share of its range, that shows a resting entry to have been switched."""


@dataclass(frozen=True)
class Rows:
    """`states` is frames × S, `actions` frames × A, `episodes` frames."""

    states: np.ndarray
    actions: np.ndarray
    episodes: np.ndarray
    state_names: Sequence[str]
    action_names: Sequence[str]
    fps: float = 30

    def changes(self, values: np.ndarray) -> np.ndarray:
        return np.diff(values, axis=0)[np.diff(self.episodes) == 0]

    def driven_by(self, index: int, resting: bool = False) -> int | None:
        """The entry of the state that changes as much as this action says, or follows a `resting` one."""
        within = np.diff(self.episodes) == 0
        effects = self.states[1:][within] if resting else self.changes(self.states)
        action, best, found = self.actions[:-1, index][within], 0.6, None
        for at, effect in enumerate(effects.T):
            if len(action) > 1 and action.std() and effect.std():
                fit = np.corrcoef(action, effect)[0, 1]
                if (fit := abs(fit) if resting else fit) > best:
                    best, found = fit, at
        return found

    def each(self) -> list["Rows"]:
        return [
            replace(self, states=self.states[rows], actions=self.actions[rows], episodes=self.episodes[rows])
            for rows in by_episode(np.arange(len(self.episodes)), self.episodes)
        ]

    def windows(self, index: int, at: int) -> tuple[np.ndarray, np.ndarray]:
        """Of one episode, every stretch that a check would see at once: commands, and the readings after."""
        length = patience(self.fps)
        pairs = np.stack([self.actions[:-1, index], self.states[1:, at]])
        if pairs.shape[1] < length:
            return np.zeros((1, length)), np.zeros((1, length))
        commands, readings = sliding_window_view(pairs, length, axis=1)
        return commands, readings


def learn_limits(
    rows: Rows, actuation: Actuation, max_step: Mapping[int, float], margins: Mapping[int, float]
) -> Limits:
    changes, entries = rows.changes(rows.actions), range(len(rows.action_names))
    recorded = [_usual_most((rows.actions if i in actuation.increments else changes)[:, i]) for i in entries]
    step = [max_step.get(index, recorded[index]) for index in entries]
    if not any(step):
        raise InputError("The robot never moves in the recording. Give episodes of it doing the task.")
    ranges = [_range(rows, index, margins.get(index)) for index in entries]
    spans = np.ptp(rows.states, axis=0)
    far, joints = np.maximum(spans, spans.max() / 4), list(actuation.positions.values())
    far[joints] = spans[joints].max(initial=0)  # A joint that was idle may be parked anywhere.
    least, most = rows.states.min(axis=0) - far, rows.states.max(axis=0) + far
    lead, start_low, start_high = ([0.0] * len(step) for _ in range(3))
    for index, at in actuation.positions.items():
        lead[index] = max(_usual_most(rows.actions[:, index] - rows.states[:, at]), LEAST_LEAD * step[index])
        start_low[index], start_high[index] = float(least[at]), float(most[at])
        # Wherever the arm may start or be sent, it may also overshoot.
        least[at] = min(least[at], ranges[index][0]) - recorded[index]
        most[at] = max(most[at], ranges[index][1]) + recorded[index]
    low, high = ([each[side] for each in ranges] for side in (0, 1))
    readings = _reading_limits(rows, actuation, recorded, least, most)
    for index in actuation.positions:  # Or a joint that sticks would stay stuck, and unnoticed.
        lead[index] = max(lead[index], 1.25 * readings.slack[index])
    return Limits(step, lead, start_low, start_high, low, high, readings)


def _range(rows: Rows, index: int, margin: float | None) -> tuple[float, float]:
    """By default a gripper gets no margin, nor does an end that two episodes share: those are end stops.

    Where episodes end up in different places, the next may go further still, the more so the fewer there are.
    """
    episodes = by_episode(rows.actions[:, index], rows.episodes)
    lows, highs = np.array([(each.min(), each.max()) for each in episodes]).T
    low, high = float(lows.min()), float(highs.max())
    if margin is not None:
        return low - margin * (high - low), high + margin * (high - low)
    share = 0 if GRIPPER.search(rows.action_names[index]) else 2 / max(1, len(episodes) - 1)

    def beyond(short: np.ndarray) -> float:
        shared = np.count_nonzero(short <= 1e-4 * (high - low)) > 1
        return 0.0 if shared else min((high - low) * min(share, WIDEST_MARGIN), 10 * float(np.median(short)))

    return low - beyond(lows - low), high + beyond(high - highs)


def _reading_limits(
    rows: Rows, actuation: Actuation, steps: Sequence[float], least: np.ndarray, most: np.ndarray
) -> ReadingLimits:
    episodes, count = rows.each(), len(steps)
    changes = np.abs(rows.changes(rows.states))
    speeds = [name.endswith(SPEED) for name in rows.state_names]
    brisk = [_usual_most(change) for change in changes.T]
    working = typical([size for size, speed in zip(brisk, speeds, strict=True) if not speed])
    grips = [bool(GRIPPER.search(name)) for name in rows.state_names]
    widest_grip = float(np.ptp(rows.states, axis=0)[grips].max(initial=0))
    low, high = least.tolist(), most.tolist()
    jump: list[float | None] = []
    for at, (size, speed) in enumerate(zip(brisk, speeds, strict=True)):
        # The angle of a tool that points down sits at half a turn, where it changes its sign.
        wraps = at not in actuation.positions.values() and 2.8 < np.abs(rows.states[:, at]).max() < 3.2
        if wraps:
            low[at], high[at] = min(low[at], -3.2), max(high[at], 3.2)
        furthest = HEADROOM * _agreed([np.abs(np.diff(each.states[:, at])) for each in episodes])
        if grips[at]:  # Fingers are light, and snap shut when the object slips.
            furthest = max(furthest, widest_grip / 3)
        jump.append(None if speed or wraps else max(2 * size, furthest, working))
    slack, dead_band = [0.0] * count, [0.0] * count
    squeezes: list[list[Literal[-1, 1]]] = [[] for _ in steps]
    witness: list[int | None] = [None] * count
    # Friction varies more than speed does, and a few episodes do not show its worst.
    stuck, sticking = {}, min(3, HEADROOM + 8 / len(episodes))
    for index, at in actuation.positions.items():
        gaps = [lag(*each.windows(index, at)) for each in episodes]
        sides = squeezes[index] = _squeezes(rows, index, at, gaps)
        stuck[index] = sticking * _agreed([np.abs(each[~np.isin(np.sign(each), sides)]) for each in gaps])
    common = typical([gap for index, gap in stuck.items() if len(squeezes[index]) < 2])
    for index, gap in stuck.items():
        step = min(steps[index], float(np.ptp(rows.actions[:, index])) / 4)  # A switch steps all the way.
        slack[index] = max(gap, common, step, working / 2)
        dead_band[index] = max(gap, common, step / 4, working / 4)

    def watch(index: int, at: int, least: float, measured: bool = False) -> None:
        asked = [ignored(*each.windows(index, at), measured, index in actuation.resting) for each in episodes]
        witness[index], dead_band[index] = at, max(HEADROOM * float(np.concatenate(asked).max()), least)

    for index in actuation.increments:
        name = rows.action_names[index]
        measured = name.endswith(SPEED) and name in rows.state_names
        found = rows.state_names.index(name) if measured else rows.driven_by(index)
        if found is not None and speeds[found] == measured and not GRIPPER.search(name):
            watch(index, found, steps[index] / 10, measured)
    for index in actuation.resting:
        found = rows.driven_by(index, resting=True)
        if found is not None and found not in actuation.positions.values():
            watch(index, found, SWITCH * float(np.ptp(rows.actions[:, index])))
    from_zero = np.maximum(rows.states.min(axis=0), -rows.states.max(axis=0))
    never_zero = tuple(
        at for at in actuation.positions.values() if not grips[at] and from_zero[at] > 2 * working
    )
    return ReadingLimits(low, high, jump, slack, dead_band, squeezes, witness, never_zero)


def _squeezes(rows: Rows, index: int, at: int, gaps: Sequence[np.ndarray]) -> list[Literal[-1, 1]]:
    """Where the joint stayed far from its command, and only at times: a load makes it sag all the time."""
    action = rows.actions[:, index]
    far = max(np.ptp(action) / 8, 4 * np.quantile(np.abs(action - rows.states[:, at]), 0.25))
    sides: list[Literal[-1, 1]] = [-1, 1]
    if GRIPPER.search(rows.action_names[index]):
        return sides
    return [side for side in sides if sum((side * each > far).any() for each in gaps) > len(gaps) / 4]


def _agreed(episodes: Sequence[np.ndarray]) -> float:
    """The largest value, unless it is far above what most episodes reach, as a mishap's is."""
    largest = [each.max(initial=0) for each in episodes]
    return float(min(max(largest), 3 * np.quantile(largest, 0.6)))


def _usual_most(values: np.ndarray) -> float:
    """Zeros do not count, or a gripper that switches twice an episode could never switch."""
    sizes = np.abs(values[values != 0])
    return HEADROOM * float(np.quantile(sizes, QUANTILE)) if len(sizes) else 0.0
