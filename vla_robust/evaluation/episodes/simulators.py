"""A `StepCache` as the policy's process sees it: in this process, or in one of its own."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing import connection
from typing import Any

from vla_robust.core.child import GONE, START_TIMEOUT, Child, pickled
from vla_robust.envs.base import Env, EnvSpec
from vla_robust.errors import SimulatorError
from vla_robust.evaluation.episodes.step_cache import StepCache

CLOSING = 2.0
"""Seconds."""


class Simulator:
    """In this process. It answers at once."""

    remote = busy = False
    failure: Exception | None = None
    """Once there is one, it answers every further request."""

    def __init__(self, build: Callable[[], Env], gpu: int | None = None) -> None:
        self._start()
        self.opened: Future[tuple[EnvSpec, bool]] = self.ask(StepCache.open, build, gpu)

    def ask[R](self, method: Callable[..., R], *arguments: Any, steps: int = 0) -> Future[R]:
        """Call a method of the `StepCache`. If it takes `steps`, it has the run's time-out for each."""
        answer: Future[R] = Future()
        if self.failure:
            answer.set_exception(self.failure)
        else:
            self._send(answer, method, arguments, steps)
        return answer

    def result[R](self, answer: Future[R]) -> R:
        """Waits for it."""
        return answer.result()

    def close(self) -> None:
        self._cache.close()

    def _start(self) -> None:
        self._cache = StepCache()

    def _send(self, answer: Future, method: Callable, arguments: tuple, steps: int) -> None:
        try:
            answer.set_result(method(self._cache, *arguments))
        except Exception as error:
            self.failure = error
            answer.set_exception(error)


class RemoteSimulator(Simulator):
    """In a process of its own, which works on while the policy does. `collect` brings its answers in.

    Args:
        tick: called while this process waits for it.
    """

    remote = True

    def __init__(
        self, build: Callable[[], Env], gpu: int | None, timeout: float, tick: Callable[[], None]
    ) -> None:
        self.timeout, self.tick = timeout, tick
        self._asked: deque[tuple[Future, float]] = deque()
        self._since = 0.0
        super().__init__(build, gpu)

    @property
    def busy(self) -> bool:  # type: ignore[override]
        return bool(self._asked)

    def result[R](self, answer: Future[R]) -> R:
        while not answer.done():
            collect([self], wait=True)
        return answer.result()

    def close(self) -> None:
        """An idle one gets a moment to close its environment, which may have files or a server to end."""
        if not (self.busy or self.child.killed):
            self.ask(StepCache.close)
            self.child.connection.poll(CLOSING)
        self.child.kill()
        self.child.connection.close()

    def receive(self) -> None:
        try:
            result, error = self.child.connection.recv()
        except GONE:
            error = SimulatorError(f"The simulator died with exit status {self.child.kill()}.")
        if error:
            self._fail(error)
        else:
            self._since = time.monotonic()
            self._asked.popleft()[0].set_result(result)

    def check_patience(self) -> None:
        if time.monotonic() - self._since > self._asked[0][1]:
            self._fail(SimulatorError(f"The simulator took no step for {self.timeout:g} s (`timeout`)."))

    def _start(self) -> None:
        self.child = Child(StepCache.__module__)

    def _send(self, answer: Future, method: Callable, arguments: tuple, steps: int) -> None:
        request = pickled((method, arguments))
        if not self._asked:
            self._since = time.monotonic()
        self._asked.append((answer, steps * self.timeout or max(self.timeout, START_TIMEOUT)))
        with suppress(*GONE):  # `receive` says so.
            self.child.connection.send_bytes(request)

    def _fail(self, error: Exception) -> None:
        """The request that it was working on fails first."""
        self.failure = error
        self.child.kill()
        while self._asked:
            self._asked.popleft()[0].set_exception(error)


def collect(simulators: Sequence[Simulator], wait: bool) -> bool:
    """Take an answer from each that has one, and say whether any had. `wait` waits a while for the first."""
    busy = {
        each.child.connection: each for each in simulators if isinstance(each, RemoteSimulator) and each.busy
    }
    if not busy:
        return False
    first = next(iter(busy.values()))
    first.tick()
    answered = connection.wait(list(busy), min(1.0, first.timeout / 10) if wait else 0)
    for pipe, simulator in busy.items():
        if pipe in answered:
            simulator.receive()
        else:
            simulator.check_patience()
    return bool(answered) or not all(each.busy for each in busy.values())
