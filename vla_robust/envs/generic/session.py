"""One episode in LeRobot's vector environment of one, which follows from its seed and its actions."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from vla_robust.errors import InputError

Values = dict[str, Any]
_VERDICTS = {"is_success", "success"}
"""The entries of a step's info that LeRobot reads."""


def numbered_states(vector: Any) -> int | None:
    """LeRobot's wrapper of LIBERO and its relatives takes its start from a list, whatever the seed."""
    states = [getattr(each, "_init_states", None) for each in getattr(vector, "_envs", ())]
    return None if not states or states[0] is None else len(states[0])


class Session:
    """Some simulators draw from the global generators and never seed them, so it has their states to itself.

    Args:
        number: the start to take from the simulator's list, if it has one. None places it by the seed.

    Attributes:
        values, info: LeRobot's, of the last reset or step.
    """

    def __init__(self, vector: Any, seed: int, number: int | None) -> None:
        vector.call("_max_episode_steps")  # It builds the simulator.
        self._vector = vector
        self._simulator: Any = next(iter(getattr(vector, "_envs", ())), None)
        self._draws: tuple = (
            random.Random(seed).getstate(),
            np.random.RandomState(seed).get_state(),
            torch.Generator().manual_seed(seed).get_state(),
        )
        self._judged, self._rewarded, self.ended = self._simulator is None, False, False
        if numbered_states(vector):
            vector._envs[0].init_states, vector._envs[0].init_state_id = number is not None, number or 0
        with self._own_draws():
            self.values, self.info = vector.reset(seed=[seed])

    def step(self, actions: np.ndarray) -> None:
        with self._own_draws(), ExitStack() as watching:
            if not self._judged:
                watching.enter_context(patch.object(self._simulator, "step", self._watched()))
            self.values, reward, terminated, truncated, self.info = self._vector.step(actions)
        self.ended, self._rewarded = bool(terminated[0] or truncated[0]), self._rewarded or bool(reward[0])
        # LeRobot takes silence for failure. That is plain only of a time-out without any reward.
        if self.ended and not self._judged and (terminated[0] or self._rewarded):
            raise InputError(
                f"An episode of {self._vector.task_group} ended without saying whether it had succeeded, so "
                "every policy would score 0%. Make its `step` put `is_success` in its info."
            )

    def _watched(self) -> Any:
        step = self._simulator.step

        def watched(action: np.ndarray) -> tuple:
            result = step(action)
            self._judged = not _VERDICTS.isdisjoint(result[-1])
            return result

        return watched

    @contextmanager
    def _own_draws(self) -> Iterator[None]:
        theirs = _exchange(self._draws)
        try:
            yield
        finally:
            self._draws = _exchange(theirs)


def _exchange(states: tuple) -> tuple:
    before = random.getstate(), np.random.get_state(), torch.get_rng_state()  # noqa: NPY002
    random.setstate(states[0])
    np.random.set_state(states[1])  # noqa: NPY002
    torch.set_rng_state(states[2])
    return before
