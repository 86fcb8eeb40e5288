"""Which entries of an action are relative or absolute commands: enough to hold the robot still."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from vla_robust.errors import InputError

GRIPPER = re.compile("grip|finger|thumb|hand|jaw|claw|pinch", re.IGNORECASE)
"""Finds a gripper's entries by their names."""


@dataclass(frozen=True)
class Actuation:
    """Each index of the action is in exactly one of the three attributes.

    Attributes:
        increments: entries that command a displacement or a velocity, so that zero means no motion.
        positions: entries that command a position, each to its index in the state, in the same units.
        resting: entries that command something the state does not measure, each to its initial value.
    """

    increments: Sequence[int] = ()
    positions: Mapping[int, int] = field(default_factory=dict)
    resting: Mapping[int, float] = field(default_factory=dict)

    @classmethod
    def of_positions(cls, actions: Sequence[str], states: Sequence[str]) -> Self:
        """For an arm whose every action is a position, which the state measures under the same name."""
        if missing := [name for name in actions if name not in states]:
            raise InputError(
                f"The state ({', '.join(states)}) does not measure the action {missing[0]}. "
                "Describe each entry with `Actuation(increments, positions, resting)`."
            )
        return cls(positions={index: states.index(name) for index, name in enumerate(actions)})

    def check(self, action_dim: int, state_dim: int) -> None:
        entries = sorted([*self.increments, *self.positions, *self.resting])
        if entries != list(range(action_dim)) or not {*self.positions.values()} <= {*range(state_dim)}:
            raise InputError(
                f"{self} does not fit actions of {action_dim} entries and states of {state_dim}. "
                "List each entry of the action once, counting from 0."
            )

    def still(self, last: np.ndarray | None, state: np.ndarray) -> np.ndarray:
        """The action that stops the arm and keeps its grip, after the action `last`.

        Positions repeat their last command and not their reading: a gripper that is sent its own opening
        stops squeezing, and a loaded joint sags. The reading is used only before the first command.
        """
        if last is None:
            start = {index: state[at] for index, at in self.positions.items()} | dict(self.resting)
            last = np.zeros(len(self.increments) + len(start), np.float32)
            last[list(start)] = list(start.values())
        action = last.copy()
        action[list(self.increments)] = 0
        return action
