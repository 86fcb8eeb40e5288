"""A bench in a process of its own, so that a simulator's crash or hang cannot take the run with it.

The process is a fresh interpreter: forking would copy a render context, and multiprocessing's spawn would run
the user's script again. cloudpickle carries functions that were defined in a script or a notebook.
"""

import subprocess
import sys
import time
import traceback
from collections.abc import Iterator
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import torch

from vla_robust.errors import InputError, SimulatorError
from vla_robust.evaluation.bench import Bench

START_TIMEOUT = 600.0
"""Seconds for the imports and a policy's load, however short the run's own time-out is."""
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


class Worker:
    """Calls the methods of a `Bench` by name. A worker that died is replaced at the next call."""

    _process: subprocess.Popen
    _fresh: bool

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._closed = False
        self._start()

    def call(self, method: str, argument: Any) -> Iterator[Any]:
        """What the method yields, as it comes; or else its one result."""
        if self._process.poll() is not None and not self._closed:
            self._connection.close()
            self._start()
        timeout = self._bench.settings.timeout
        patience = max(timeout, START_TIMEOUT)
        try:
            self._connection.send_bytes(_pickled((self._bench if self._fresh else None, method, argument)))
            self._fresh = False
            while self._connection.poll(patience):
                kind, content = self._connection.recv()
                if kind == "item":
                    yield content
                elif kind != "tick":
                    break
                patience = timeout if method == "run" else patience
            else:
                kind, content = "lost", f"The worker took no step for {patience:g} s (`timeout`)."
        except (EOFError, ConnectionError):
            kind, content = "lost", f"The worker died with exit status {self._process.wait()}."
        if kind == "lost":
            self._kill()
            raise SimulatorError(content)
        if kind == "error":
            raise content

    def close(self) -> None:
        self._closed = True
        self._kill()

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        self._fresh = True
        with theirs:
            # In a session of its own, Ctrl-C reaches only the parent, which then ends it.
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def _kill(self) -> None:
        self._process.kill()
        self._process.wait()


def results(bench: Bench, method: str, argument: Any) -> Iterator[Any]:
    result = getattr(bench, method)(argument)
    return result if isinstance(result, Iterator) else iter([result])


def _pickled(message: Any) -> bytes:
    try:
        return cloudpickle.dumps(message)
    except (TypeError, cloudpickle.pickle.PicklingError) as error:
        raise InputError(f"Cannot send a fault or method to a worker ({error}). Set workers=0.") from error


def serve(descriptor: int) -> None:
    """The worker's side. It ends when the parent does."""
    connection, last_tick = Connection(descriptor), 0.0

    def tick() -> None:
        nonlocal last_tick
        if time.monotonic() - last_tick > min(1.0, bench.settings.timeout / 10):
            last_tick = time.monotonic()
            connection.send(("tick", None))

    try:
        while True:
            first, method, argument = connection.recv()
            if first:
                bench = first
                bench.tick = tick
                torch.set_num_threads(bench.threads)
            last_tick = 0.0
            try:
                for item in results(bench, method, argument):
                    connection.send(("item", item))
                reply: tuple[str, Any] = "done", None
            except (InputError, SimulatorError) as error:
                reply = "error", error
            except Exception:
                reply = "error", RuntimeError(f"A worker raised:\n{traceback.format_exc()}")
            connection.send(reply)
    except (EOFError, ConnectionError):
        pass
