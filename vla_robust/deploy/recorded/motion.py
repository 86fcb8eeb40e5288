"""From a robot's recorded episodes: what its actions mean, and how fast they change."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from vla_robust.actuation import GRIPPER, Actuation
from vla_robust.core.numbers import real_number
from vla_robust.deploy.limits import Limits
from vla_robust.deploy.recorded.glitches import by_episode, steady, usual
from vla_robust.deploy.recorded.limits import Rows, learn_limits
from vla_robust.deploy.robot import SPEED
from vla_robust.errors import InputError, unknown

POSITION = ".pos"
_JOINT = re.compile(
    rf"shoulder|elbow|wrist|forearm|waist|hip|knee|ankle|neck|joint|^(pan|tilt|roll|[jq]_?\d+)$|{GRIPPER.pattern}",
    re.IGNORECASE,
)
_NO_POSITION = re.compile("vel|speed|wheel|twist|torque|effort|force|current|delta", re.IGNORECASE)


class Motion(Rows):
    """A dataset's rows in their order, as they were recorded."""

    def actuation(
        self,
        positions: Collection[str] = (),
        increments: Collection[str] = (),
        resting: Mapping[str, float] | None = None,
    ) -> Actuation:
        """An entry is what the user says, or else what LeRobot's suffix says. The recording must agree.

        Any other must be a position beyond doubt, since a hold that repeats a speed does not stop.
        """
        resting, names = resting or {}, self.action_names
        said = [*positions, *increments, *resting]
        for name in said:
            if name not in names:
                raise unknown("entry of the action:", name, names)
            if said.count(name) > 1:
                raise InputError(f"{name} is given twice among positions, increments and resting. Keep one.")
        unnamed = [name for name in names if name not in said and not name.endswith((POSITION, SPEED))]
        known = bool(positions) or any(name.endswith(POSITION) for name in names)
        positions = [*positions, *self._evident_positions(unnamed, known)]
        if unclear := [name for name in unnamed if name not in positions]:
            raise InputError(
                f"The names of the actions {', '.join(unclear)} do not say what they command, the recording "
                "leaves it open, and holding the arm depends on it. List each in one of positions=[...] (a "
                "position that the state measures), increments=[...] (zero is rest) or "
                "'resting={NAME:VALUE}' (a setting that the state does not show, with its first value)."
            )

        def listed(given: Collection[str], suffix: str) -> list[int]:
            chosen = (name in given or (name not in said and name.endswith(suffix)) for name in names)
            return [index for index, is_chosen in enumerate(chosen) if is_chosen]

        actuation = Actuation(
            [self._increment(index) for index in listed(increments, SPEED)],
            {index: self._reading(index) for index in listed(positions, POSITION)},
            {names.index(name): self._resting(name, value) for name, value in resting.items()},
        )
        self._check_positions(actuation.positions)
        return actuation

    def limits(
        self,
        actuation: Actuation,
        max_step: Mapping[str, float] | None = None,
        margin: float | Mapping[str, float] | None = None,
    ) -> Limits:
        """Args:
        max_step: replaces the step limit of the entries that it names.
        margin: how far a command may leave its recorded range, as a share of it: for all entries, or by name.
        """
        if margin is not None and not isinstance(margin, Mapping):
            margin = dict.fromkeys(self.action_names, margin)
        actions = self._steady.actions.copy()
        for index in actuation.increments:
            actions[:, index] = usual(self.actions[:, index])
        rows = replace(self._steady, actions=actions)
        return learn_limits(rows, actuation, self._sizes("max_step", max_step), self._sizes("margin", margin))

    @cached_property
    def _steady(self) -> Rows:
        states = [
            usual(column) if name.endswith(SPEED) else steady(column, self.episodes)
            for name, column in zip(self.state_names, self.states.T.astype(float), strict=True)
        ]
        actions = [steady(column, self.episodes) for column in self.actions.T.astype(float)]
        return replace(self, states=np.stack(states, axis=1), actions=np.stack(actions, axis=1))

    def _sizes(self, setting: str, given: Mapping[str, float] | None) -> dict[int, float]:
        sizes = {}
        for name, value in (given or {}).items():
            if name not in self.action_names:
                raise unknown(f"entry in {setting}:", name, self.action_names)
            sizes[self.action_names.index(name)] = real_number(f"{setting} of {name}", value, 0, 1e9)
        return sizes

    def _evident_positions(self, names: Collection[str], beside_others: bool) -> list[str]:
        """The state follows a measured speed too, but a speed is zero whenever the robot rests.

        A position that may rest at zero passes only by a joint's name, on a robot that takes other positions.
        """
        rows, sure, likely = self._steady, [], []
        widest = float(np.ptp(rows.states, axis=0).max())
        for name in names:
            index, named = self.action_names.index(name), name in self.state_names
            if _NO_POSITION.search(name) or not (named or index < len(self.state_names)):
                continue
            action, at = rows.actions[:, index], self._reading(index)
            state, idle = rows.states[:, at], named and _stays_near(rows.states[:, at], action, widest)
            if _NO_POSITION.search(self.state_names[at]) or not (idle or _follows(state, action)):
                continue
            if _rests_away_from_zero(action, state, self.episodes):
                sure.append(name)
            elif _JOINT.search(name):
                likely.append(name)
        return sure + likely if sure or beside_others else []

    def _reading(self, index: int) -> int:
        name = self.action_names[index]
        if name not in self.state_names and index >= len(self.state_names):
            raise InputError(f"The state ({', '.join(self.state_names)}) does not measure {name}. {_RESTING}")
        return self.state_names.index(name) if name in self.state_names else index

    def _check_positions(self, positions: Mapping[int, int]) -> None:
        rows = self._steady
        widest = max((np.ptp(rows.states[:, at]) for at in positions.values()), default=0)
        for index, at in positions.items():
            action, state = rows.actions[:, index], rows.states[:, at]
            if not (_stays_near(state, action, widest) or _follows(state, action)):
                raise InputError(
                    f"The action {self.action_names[index]} is taken for a position, but the recorded "
                    f"{self.state_names[at]} does not follow it: {_span(state)} against commands of "
                    f"{_span(action)}. If zero is rest, list it in increments=[...]. {_RESTING}"
                )

    def _increment(self, index: int) -> int:
        action = self._steady.actions[:, index]
        for name, state in zip(self.state_names, self._steady.states.T, strict=True):
            if not name.endswith(SPEED) and _follows(state, action, correlation=0.9):
                raise InputError(
                    f"The action {self.action_names[index]} is taken for an increment, but the recorded "
                    f"{name} follows it as a position would, and a hold would send it to zero. List it in "
                    f"positions=[...]. If {name} is a measured speed, end its name in {SPEED}."
                )
        return index

    def _resting(self, name: str, value: float) -> float:
        action = self.actions[:, self.action_names.index(name)]
        low, high = float(np.nanmin(action)), float(np.nanmax(action))
        margin = 1e-6 * max(abs(low), abs(high))  # The recording is rounded to fp32.
        return real_number(f"The resting value of {name}", value, low - margin, high + margin)


_RESTING = "If the state does not show it in the same units, give it in 'resting={NAME:VALUE}'."


def _follows(state: np.ndarray, action: np.ndarray, correlation: float = 0.5) -> bool:
    """The lower quartile, since a gripper that holds something stays far from its command."""
    if not (np.ptp(state) and np.ptp(action)):
        return False
    near = np.quantile(np.abs(action - state), 0.25) <= np.ptp(state) / 8
    alike = 1 / 4 < action.std() / state.std() < 4
    return bool(near and alike and np.corrcoef(action, state)[0, 1] > correlation)


def _stays_near(state: np.ndarray, action: np.ndarray, widest: float) -> bool:
    """A joint that hardly moves may sag and stick more than it follows."""
    return bool(np.abs(action - state).max() <= widest / 20)


def _rests_away_from_zero(action: np.ndarray, state: np.ndarray, episodes: np.ndarray) -> bool:
    """It never comes near zero, or it only passes through, and the episodes start alike somewhere else."""
    span, noise = np.ptp(action), np.median(np.abs(action - state))
    if max(action.min(), -action.max()) > max(span / 10, noise):
        return True
    starts = np.array([each[0] for each in by_episode(action, episodes)])
    alike = len(starts) > 1 and abs(starts.mean()) > max(span / 10, 3 * starts.std(), noise)
    return bool(alike and np.mean(np.abs(action) <= span / 50) < 0.1)


def _span(values: np.ndarray) -> str:
    return f"{values.min():.3g} to {values.max():.3g}"
