"""How a Lightning run ends on a signal."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from lightning.pytorch.utilities.exceptions import SIGTERMException


class Stop(BaseException):
    """Ends `Trainer.fit` without Lightning's own signal handling. Its argument is the signal's number."""


@contextmanager
def ordinary_exits() -> Iterator[None]:
    """Gives `Trainer.fit` the usual exit codes. It would exit with 1 on Ctrl-C, and with 0 on SIGTERM."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except Stop as stop:
        if stop.args == (signal.SIGINT,):
            raise KeyboardInterrupt from None
        sys.exit(128 + stop.args[0])
    except SIGTERMException:
        sys.exit(128 + signal.SIGTERM)
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, on_interrupt)
        raise KeyboardInterrupt from None
