"""One episode's view of a simulator that it shares with others."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future
from typing import Any

import numpy as np

from vla_robust.core.observation import Observation
from vla_robust.core.scene import NO_SHIFT, SceneShift
from vla_robust.envs.base import Env
from vla_robust.evaluation.episodes.simulators import Simulator
from vla_robust.evaluation.episodes.step_cache import Move, Outcome, Start, StepCache

MOST_MISSES = 2
"""After these wrong guesses an episode makes no more, since going back may mean replaying all of it."""
type Waiting[R] = Generator[Future, None, R]
"""Yields each answer that it has to wait for. Go on with it once that is done."""


class Seat(Env):
    """`begin` and `advance` let other episodes run meanwhile. `reset` and `step` wait, as an `Env` does."""

    def __init__(self, simulator: Simulator, number: int = 0) -> None:
        self.spec, _ = simulator.result(simulator.opened)
        self.simulator, self.number = simulator, number

    def begin(self, start: Start) -> Waiting[Observation]:
        self._ahead: deque[tuple[Move, Outcome]] = deque()
        self._misses = 0
        return self._show((yield from _awaited(self.simulator.ask(StepCache.reset, self.number, start))))

    def advance(self, move: Move, likely: Iterable[Move] = (), keep: bool = False) -> Waiting[Observation]:
        """One step. `keep` says that other episodes may take it too.

        A simulator in another process goes straight on with the `likely` next moves, so that it has work
        while the policy is busy. If the episode then makes another move, those are taken back.
        """
        if not self._ahead or self._ahead[0][0].key != move.key:
            self._misses += bool(self._ahead)
            moves = [move, *likely] if self.simulator.remote and self._misses < MOST_MISSES else [move]
            request = StepCache.step, self.number, moves, len(self._ahead), keep
            outcomes = yield from _awaited(self.simulator.ask(*request, steps=len(moves)))
            self._ahead = deque(zip(moves, outcomes, strict=False))
        return self._show(self._ahead.popleft()[1])

    def reset(
        self, task: str, initial_state: int | None, seed: int, shift: SceneShift = NO_SHIFT
    ) -> Observation:
        return self._finish(self.begin((task, initial_state, seed, shift)))

    def step(self, action: np.ndarray, render: bool = True, shift: SceneShift = NO_SHIFT) -> Observation:
        return self._finish(self.advance(Move(action, render, shift)))

    @property
    def success(self) -> bool:
        return self._success

    def _show(self, outcome: Outcome) -> Observation:
        probe: Any = outcome.probe
        self.probe, self.progress = probe, outcome.progress
        self._success, self.ended = outcome.success, outcome.ended
        return outcome.observation.copy()  # Other episodes will see the original.

    def _finish(self, waiting: Waiting[Observation]) -> Observation:
        try:
            while True:
                self.simulator.result(next(waiting))
        except StopIteration as end:
            return end.value


def _awaited[R](answer: Future[R]) -> Waiting[R]:
    if not answer.done():
        yield answer
    return answer.result()
