"""Imports torch, Lightning and LeRobot at less cost."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def heavy_imports() -> Iterator[None]:
    """For the first large imports of a process that we own, as a command's or a worker's is.

    They make a million objects that live as long as the process. The garbage collector would walk them again
    and again, while they load and during the run. This hides them from it.
    """
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
        gc.freeze()
        atexit.register(gc.unfreeze)  # Or Triton's bindings would report their objects as leaked.
    finally:
        gc.enable()
