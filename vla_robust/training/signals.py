"""Ctrl-C and SIGTERM end a run between two steps, once it has saved."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException


class Signals(Callback):
    """Takes over from Lightning, which saves nothing, and whose handler starts a collective mid-step."""

    received = 0
    """The number of the signal that asked to stop."""

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        """Lightning has set its handlers by now, and restores the earlier ones when it is done."""
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._note)
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                signal.signal(signal.SIGINT, self._note)

    def _note(self, number: int, _: object) -> None:
        self.received = number
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            os.write(2, b"\nSaving after this step. Ctrl-C again stops at once.\n")


class Stop(BaseException):
    """Gets past Lightning's own handling. Its argument is the signal's number."""


@contextmanager
def ordinary_exits() -> Iterator[None]:
    """Around `Trainer.fit`, which would exit with 1 after Ctrl-C, and after SIGTERM with 0, as if done."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except Stop as stop:
        if stop.args == (signal.SIGINT,):
            raise KeyboardInterrupt from None
        sys.exit(128 + signal.SIGTERM)
    except SIGTERMException:
        sys.exit(128 + signal.SIGTERM)
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, on_interrupt)
        raise KeyboardInterrupt from None


def outlast_signals(_: int) -> None:
    """For a loader's worker. A terminal and Slurm signal it too, but the last step still needs its batches.

    Its parent's SIGTERM still ends it. macOS cannot tell who sent one.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "linux":
        return

    def wait_for_parent() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            continue
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=wait_for_parent, daemon=True).start()
