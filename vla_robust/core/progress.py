"""Progress on standard error: a live bar on a terminal, and a plain line now and then in a log file."""

import sys
import time
from datetime import timedelta
from typing import ClassVar, Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_LINES_PER_RUN = 10
_SECONDS_PER_LINE = 60


class ProgressBar:
    """Counts `unit`s from `done` up to `total`, which is None if unknown. Use it as a context manager.

    One that opens within another takes its place on the terminal meanwhile.
    """

    _open: ClassVar[list[Progress]] = []

    def __init__(self, title: str, total: int | None, unit: str, done: int = 0) -> None:
        self._title, self._total, self._unit = title, total, unit
        self._first = self._done = done
        self._started = self._printed = time.monotonic()
        console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        self._bar = Progress(
            TextColumn(title),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.description}"),
            TimeRemainingColumn(elapsed_when_finished=True),
            console=console,
            refresh_per_second=2,
            redirect_stdout=sys.stdout.isatty(),
            disable=not console.is_interactive,
        )
        self._task = self._bar.add_task("", total=total, completed=done)

    def __enter__(self) -> Self:
        if not self._bar.disable:
            if self._open:
                self._open[-1].stop()
            self._open.append(self._bar)
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
            self._open.remove(self._bar)
            if self._open:
                self._open[-1].start()

    def advance(self, note: str = "") -> None:
        self._done += 1
        done, total, now = self._done, self._total, time.monotonic()
        self._bar.update(self._task, completed=done, description=note)
        due = total and (done == total or done % max(1, total // _LINES_PER_RUN) == 0)
        if self._bar.disable and (due or now - self._printed > _SECONDS_PER_LINE):
            pace = (now - self._started) / (done - self._first)
            left = f"{timedelta(seconds=round(pace * (total - done)))} left" if total else ""
            parts = (f"{self._unit} {done}/{total or '?'}", note, f"{pace:.3f} s/{self._unit}", left)
            self._bar.console.print(f"{self._title}: {'  '.join(filter(None, parts))}")
            self._printed = now
