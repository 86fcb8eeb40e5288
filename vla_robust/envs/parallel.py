"""Does independent pieces of work on one simulator, or on one in each of several processes."""

import os
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from functools import cache, partial
from multiprocessing import get_context, parent_process

import cloudpickle

from vla_robust.envs.base import Env, EnvConfig
from vla_robust.envs.graphics import rendering_on
from vla_robust.errors import SimulatorError

_OPEN = ExitStack()


def on_simulators[T](
    env: EnvConfig, work: Callable[[Env, int], T], numbers: Sequence[int], workers: int, gpu: int | None
) -> Generator[T, None, None]:
    """The result for each of `numbers`, in their order. Workers import the calling script again."""
    if not workers:
        with rendering_on(gpu), env.build() as simulator:
            yield from (work(simulator, number) for number in numbers)
        return
    pool = ProcessPoolExecutor(min(workers, len(numbers)), get_context("spawn"), _end_with_parent)
    try:
        yield from pool.map(partial(_work, cloudpickle.dumps(env), gpu, work), numbers)
    except BrokenProcessPool as error:
        raise SimulatorError(
            "A worker died, perhaps for lack of memory. The same command resumes."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _work[T](env: bytes, gpu: int | None, work: Callable[[Env, int], T], number: int) -> T:
    return work(_simulator(env, gpu), number)


@cache
def _simulator(env: bytes, gpu: int | None) -> Env:
    _OPEN.enter_context(rendering_on(gpu))
    return _OPEN.enter_context(cloudpickle.loads(env).build())


def _end_with_parent() -> None:
    """Ctrl-C is the parent's to answer. If it is killed, an idle worker would wait for ever."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = parent_process()
    assert parent

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
