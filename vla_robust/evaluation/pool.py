"""Runs jobs on workers, or in this process, and retries those that the simulator failed."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from queue import LifoQueue
from typing import Any, Self

import numpy as np
import torch

from vla_robust.errors import SimulatorError
from vla_robust.evaluation.bench import Bench
from vla_robust.evaluation.plan import Job
from vla_robust.evaluation.worker import Worker
from vla_robust.policies import PolicyInfo
from vla_robust.reporting.runs import Row

ATTEMPTS = 3
MOST_LOST = 3
"""The run stops once this many episodes have failed all their attempts."""

log = logging.getLogger(__name__)


class Pool:
    """Use it in a `with` block. `lost` lists the episodes that failed every attempt, and so have no row."""

    def __init__(self, bench: Bench, workers: int) -> None:
        self._bench, self._workers = bench, workers
        self._idle: LifoQueue[Worker] = LifoQueue()
        self._closing = False
        self.lost: list[str] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self._workers:
                self._threads = ThreadPoolExecutor(self._workers)
                stack.callback(self._threads.shutdown, cancel_futures=True)
                for _ in range(self._workers):
                    worker = Worker(self._bench)
                    stack.callback(worker.close)
                    self._idle.put(worker)
            else:
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                stack.callback(self._bench.close)
                torch.set_num_threads(self._bench.threads)
            self._undo = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing = True
        self._undo.close()

    def inspect(self, policies: Sequence[PolicyInfo]) -> str:
        return self._call("inspect", policies)

    def prepare(self, job: Job) -> dict[str, Any] | None:
        return self._call("prepare", job)

    def optimise_patch(self, job: Job) -> np.ndarray:
        return self._call("optimise_patch", job)

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Row]]:
        """Each job with its row, as they finish."""
        if self._workers:
            futures = as_completed([self._threads.submit(self._attempt, job) for job in jobs])
            outcomes: Iterator[tuple[Job, Row | None]] = (future.result() for future in futures)
        else:
            outcomes = map(self._attempt, jobs)
        for job, row in outcomes:
            if row:
                yield job, row
            elif len(self.lost) >= MOST_LOST:
                return

    def _attempt(self, job: Job) -> tuple[Job, Row | None]:
        name = " / ".join(map(str, job.key))
        for attempt in range(1, ATTEMPTS + 1):
            if self._closing or len(self.lost) >= MOST_LOST:
                return job, None
            try:
                return job, self._call("run", job)
            except SimulatorError as error:
                problem = f"{name}: {error}"
                if not self._closing:
                    log.warning("Attempt %d of %d failed in %s", attempt, ATTEMPTS, problem)
        self.lost.append(problem)
        return job, None

    def _call(self, method: str, argument: Any) -> Any:
        if not self._workers:
            return getattr(self._bench, method)(argument)
        worker = self._idle.get()
        try:
            return worker.call(method, argument)
        finally:
            self._idle.put(worker)
