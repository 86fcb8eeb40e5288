"""The bounds on a real arm's commands and readings, in the robot's units."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, NonNegativeInt
from pydantic.dataclasses import dataclass

from vla_robust.actuation import GRIPPER, Actuation

"""The names of joints that are meant to be stopped by what they hold."""
WIDEST_MARGIN = 0.5
"""The most that a command may leave its recorded range by default, as a share of that range."""

_CHECKED = ConfigDict(extra="forbid", allow_inf_nan=False)
_Size = Annotated[float, Field(ge=0, strict=True)]
_Value = Annotated[float, Field(strict=True)]


@dataclass(frozen=True, config=_CHECKED)
class ReadingLimits:
    """The first three follow the state's entries, with None for no bound. The rest follow the action's.

    Attributes:
        low, high: a reading outside these is far from the recording.
        jump: the most that a reading moves in a step, other than toward its command.
        slack: how far from its command a position may stay.
        dead_band: the same for a reading that does not change at all. For another entry, the most that it
            may ask with no answer.
        squeezes: the directions in which a position may be stopped for good, as a gripper is.
        witness: the entry of the state that shows whether an increment or a resting entry is obeyed.
        never_zero: the positions, by their index in the state, that were recorded far from zero.
    """

    low: list[_Value | None]
    high: list[_Value | None]
    jump: list[_Size | None]
    slack: list[_Size]
    dead_band: list[_Size]
    squeezes: list[list[Literal[-1, 1]]]
    witness: list[NonNegativeInt | None]
    never_zero: tuple[NonNegativeInt, ...] = ()


@dataclass(frozen=True, config=_CHECKED)
class Limits:
    """The lists have a number for each entry of the action. An export of format 1 has only the first four.

    Attributes:
        step: the most that a command may differ from the one before. For an increment, from zero.
        lead: the most that a position's command may move ahead of its reading.
        start_low, start_high: a position that reads outside these at the start is in other units.
        low, high: the recorded range of the commands, with its margin.
    """

    step: list[_Size]
    lead: list[_Size]
    start_low: list[_Value]
    start_high: list[_Value]
    low: list[_Value] | None = None
    high: list[_Value] | None = None
    readings: ReadingLimits | None = None

    def check(self, actions: Sequence[str], states: Sequence[str]) -> None:
        """Raise a ValueError unless these are limits of a robot with those entries."""
        fields = {name: each for name, each in vars(self).items() if isinstance(each, list)}
        if self.readings:
            fields |= {f"readings.{name}": each for name, each in vars(self.readings).items()}
        indices = [*fields.get("readings.witness", ()), *fields.pop("readings.never_zero", ())]
        if any(at is not None and at >= len(states) for at in indices):
            raise ValueError(f"robot.limits.readings points past the {len(states)} entries of the state")
        if len({self.low is None, self.high is None, self.readings is None}) > 1:
            raise ValueError("robot.limits needs all of low, high and readings, or none")
        for name, values in fields.items():
            of_state = name in ("readings.low", "readings.high", "readings.jump")
            entries, kind = (states, "readings") if of_state else (actions, "actions")
            if len(values) != len(entries):
                raise ValueError(f"robot.limits.{name} has {len(values)} entries, for {len(entries)} {kind}")
            upper = name.removesuffix("low") + "high"
            for entry, low, high in zip(entries, values, fields.get(upper, ()), strict=False):
                if None not in (low, high) and low > high:
                    raise ValueError(
                        f"robot.limits.{name} of {entry} is {low:g}, above its {upper} of {high:g}"
                    )

    def completed(self, actuation: Actuation, actions: Sequence[str], states: int) -> Self:
        """With what format 1 lacks, as tight as its figures allow. They say nothing of other readings."""
        if self.readings:
            return self
        step, lead, positions = np.array(self.step), np.array(self.lead), list(actuation.positions)
        unbounded = float(np.finfo(np.float32).max)
        low, high = np.full(len(step), -unbounded), np.full(len(step), unbounded)
        least, most = np.array(self.start_low)[positions], np.array(self.start_high)[positions]
        spans = _spans(most - least)
        reach = spans / 2 + np.maximum(WIDEST_MARGIN * spans, lead[positions])
        low[positions], high[positions] = (least + most) / 2 - reach, (least + most) / 2 + reach
        brisk = np.maximum(step, typical(step[positions]))
        grippers = [bool(GRIPPER.search(name)) for name in actions]
        from_zero = np.abs(least + most) / 2 - spans / 2 > 2 * brisk[positions]
        from_zero &= ~np.array(grippers)[positions]
        if not any(grippers) and not actuation.resting:
            grippers = [True] * len(actions)  # One of them may be, and nothing says which.
        driver = [{at: index for index, at in actuation.positions.items()}.get(at) for at in range(states)]

        def by_reading(values: np.ndarray) -> list[float | None]:
            return [None if index is None else float(values[index]) for index in driver]

        readings = ReadingLimits(
            by_reading(np.minimum(self.start_low, low - lead)),
            by_reading(np.maximum(self.start_high, high + lead)),
            by_reading(np.maximum(2 * step, brisk)),
            (0.75 * lead).tolist(),  # The recording's own gaps stayed within two thirds of the lead.
            np.minimum(0.75 * lead, brisk).tolist(),
            [[-1, 1] if gripper else [] for gripper in grippers],
            [None] * len(step),
            tuple(at for at, away in zip(actuation.positions.values(), from_zero, strict=True) if away),
        )
        return replace(self, low=low.tolist(), high=high.tolist(), readings=readings)


def typical(sizes: Sequence[float] | np.ndarray) -> float:
    """Of the joints that work. It stands in for the figure of one that hardly moved in the recording."""
    return float(np.quantile(sizes, 0.75)) if len(sizes) else 0.0


def _spans(widths: np.ndarray) -> np.ndarray:
    """The readings' recorded ranges. Each was widened both ways by the larger of itself and their median."""
    if not len(widths):
        return widths
    ordered = np.sort(widths)
    median = (ordered[(len(widths) - 1) // 2] + ordered[len(widths) // 2] / 3) / 4
    return np.minimum(widths / 3, widths - 2 * median).clip(0)
