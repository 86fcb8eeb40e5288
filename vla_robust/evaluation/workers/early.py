"""Starts a command's workers before anything else, so that it does not wait for their imports."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from vla_robust.core.child import Child, Fork
from vla_robust.core.imports import heavy_imports

MOST_WORKERS = 32
"""Unless the setting asks for more."""
_WORKER = "vla_robust.evaluation.workers.worker"
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
"""NVIDIA's, AMD's and WSL's."""
_spares: list[Child] = []


@contextmanager
def workers_started_early(workers: int | None) -> Iterator[None]:
    """`workers` is the setting. Those that the block does not use are ended.

    They are forks of this process once it has imported torch and LeRobot. But macOS forbids that, and a fork
    cannot use a GPU that any of those imports has looked at. There the workers import at the same time.
    """
    cores = 0 if "torch" in sys.modules or workers == 0 else os.cpu_count() or 1
    try:
        if cores and sys.platform == "linux" and not any(Path(each).exists() for each in _GPU_DRIVERS):
            with heavy_imports():
                import_module(_WORKER)
            for _ in range(min(workers or cores, MOST_WORKERS)):
                _spares.append(Fork(_WORKER, _spares))
        else:
            _spares.extend(Child(_WORKER, leads=True) for _ in range(min(workers or 1, cores)))
        yield
    finally:
        while _spares:
            _spares.pop().kill()


def worker_process() -> Child:
    try:
        return _spares.pop()
    except IndexError:
        return Child(_WORKER, leads=True)
