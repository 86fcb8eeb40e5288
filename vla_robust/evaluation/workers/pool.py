"""Runs jobs on workers, or in this process, and retries those that the simulator failed."""

import logging
import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import chain
from queue import SimpleQueue
from typing import Self

from vla_robust.errors import SimulatorError
from vla_robust.evaluation.episodes.episode_runner import EpisodeRunner
from vla_robust.evaluation.episodes.scheduler import EpisodeError, bundle_jobs
from vla_robust.evaluation.plan import Job
from vla_robust.evaluation.workers.worker import Worker
from vla_robust.policies import PolicyInfo
from vla_robust.records.row import Row

ATTEMPTS = 3
MOST_LOST = 3
"""The run stops once this many episodes have failed all their attempts."""

log = logging.getLogger(__name__)


class Pool:
    """Use it in a `with` block. `lost` lists the episodes that failed every attempt, and so have no row.

    Args:
        devices: one for each worker. With none, the jobs run in this process, on the runner's own device.
    """

    def __init__(self, runner: EpisodeRunner, devices: Sequence[str]) -> None:
        self._runner, self._devices = runner, devices
        self._workers: dict[Worker, ThreadPoolExecutor] = {}
        """Each with the thread that talks to it."""
        self._closing = False
        self.lost: list[str] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for device in self._devices:
                thread, worker = (
                    stack.enter_context(ThreadPoolExecutor(1)),
                    Worker(replace(self._runner, device=device)),
                )
                stack.callback(worker.close)
                self._workers[worker] = thread
            if not self._devices:
                stack.enter_context(self._runner.configure_torch())
                stack.callback(self._runner.close)
            self._undo = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing = True
        self._undo.close()

    def call[A, R](self, method: Callable[[EpisodeRunner, A], R], argument: A) -> R:
        """A method of `EpisodeRunner`, on the first worker."""
        first = next(iter(self._workers), None)
        return first.call(method, argument) if first else method(self._runner, argument)

    def inspect(self, policies: Sequence[PolicyInfo]) -> str:
        """As `EpisodeRunner.inspect`. The other workers load meanwhile, and meet any error again in `run`."""
        for worker, thread in list(self._workers.items())[1:]:
            thread.submit(worker.call, EpisodeRunner.inspect, policies[:1])
        return self.call(EpisodeRunner.inspect, policies)

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Row]]:
        """Each job with its row, as they finish."""
        share = max(1, math.ceil(len(jobs) / max(1, len(self._workers))))
        waiting = deque(bundle_jobs(jobs, share))
        if not self._workers:
            yield from self._work(self._runner, waiting, share)
            return
        arrivals: SimpleQueue[tuple[Job, Row] | Future] = SimpleQueue()

        def deliver(worker: Worker) -> None:
            for outcome in self._work(worker, waiting, share):
                arrivals.put(outcome)

        for worker, thread in self._workers.items():
            thread.submit(deliver, worker).add_done_callback(arrivals.put)
        for _ in self._workers:
            while not isinstance(arrival := arrivals.get(), Future):
                yield arrival
            arrival.result()

    @property
    def _going(self) -> bool:
        return not self._closing and len(self.lost) < MOST_LOST

    def _work(
        self, worker: Worker | EpisodeRunner, waiting: deque[list[Job]], share: int
    ) -> Iterator[tuple[Job, Row]]:
        """Until none are `waiting`. After a failure, each job that may have caused it is tried alone."""
        while self._going:
            unfinished, problem = yield from self._attempt(worker, waiting, share)
            if not (unfinished or waiting):
                return
            suspects = unfinished if problem else []
            if isinstance(problem, EpisodeError):
                suspects = [job for job in unfinished if job.key == problem.key]
            cleared = {job.key for job in unfinished} - {job.key for job in suspects}
            waiting.extend(bundle_jobs([job for job in unfinished if job.key in cleared], share))
            for job in suspects:
                yield from self._retry(worker, job, problem)
                problem = None

    def _retry(
        self, worker: Worker | EpisodeRunner, job: Job, problem: SimulatorError | None
    ) -> Iterator[tuple[Job, Row]]:
        """`problem` counts as the job's first attempt."""
        failures, unfinished = 0, [job]
        while unfinished and self._going:
            if problem:
                failures += 1
                named = f"{' / '.join(map(str, job.key))}: {problem}"
                log.warning("Attempt %d of %d failed in %s", failures, ATTEMPTS, named)
                if failures == ATTEMPTS:
                    self.lost.append(named)
                    return
            unfinished, problem = yield from self._attempt(worker, deque([[job]]), 1)

    def _attempt(
        self, worker: Worker | EpisodeRunner, waiting: deque[list[Job]], share: int
    ) -> Generator[tuple[Job, Row], None, tuple[list[Job], SimulatorError | None]]:
        """Returns the jobs that it took and did not finish, and why."""
        taken: dict[tuple, Job] = {}

        def take() -> list[Job]:
            with suppress(IndexError):
                bundle = waiting.popleft() if self._going else []
                taken.update((job.key, job) for job in bundle)
                return bundle
            return []

        try:
            if first := take():  # Beforehand, so that a worker which cannot even start has a job to fail.
                for job, row in worker.run(chain([first], iter(take, [])), share):
                    yield taken.pop(job.key), row
        except SimulatorError as error:
            return list(taken.values()), error
        return list(taken.values()), None
