"""Starts workers before a command imports torch and LeRobot, so that they import them at the same time."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from vla_robust.core.child import Child

_WORKER = "vla_robust.evaluation.workers.worker"
_spares: list[Child] = []


@contextmanager
def workers_started_early(workers: int | None) -> Iterator[None]:
    """`workers` is the setting. Those that the block does not use are ended."""
    count = 0 if "torch" in sys.modules else min(1 if workers is None else workers, os.cpu_count() or 1)
    try:
        _spares.extend(Child(_WORKER, leads=True) for _ in range(count))
        yield
    finally:
        while _spares:
            _spares.pop().kill()


def worker_process() -> Child:
    try:
        return _spares.pop()
    except IndexError:
        return Child(_WORKER, leads=True)
