"""Progress in optimizer steps: a live bar on a terminal, and a plain line now and then in a log file."""

import time
from datetime import timedelta
from typing import Any

from lightning import Callback, LightningModule, Trainer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_LINES_PER_RUN = 10
_SECONDS_PER_LINE = 60


class StepProgress(Callback):
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        self._bar = Progress(
            TextColumn("Training"),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.description}"),
            TimeRemainingColumn(elapsed_when_finished=True),
            console=self._console,
            refresh_per_second=2,
            disable=not self._console.is_interactive,
        )
        self._task = self._bar.add_task("", total=trainer.max_steps, completed=trainer.global_step)
        self._first = self._step = trainer.global_step
        self._started = self._printed = time.monotonic()
        self._loss: float | None = None
        self._bar.start()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        if trainer.global_step == self._step:  # Gradients are still accumulating.
            return
        self._step, steps, now = trainer.global_step, trainer.max_steps, time.monotonic()
        loss = float(outputs["loss"]) * trainer.accumulate_grad_batches
        self._loss = loss if self._loss is None else 0.9 * self._loss + 0.1 * loss
        self._bar.update(self._task, completed=self._step, description=f"loss {self._loss:.4f}")
        due = self._step % max(1, steps // _LINES_PER_RUN) == 0 or now - self._printed > _SECONDS_PER_LINE
        if self._bar.disable and (due or self._step == steps):
            pace = (now - self._started) / (self._step - self._first)
            left = timedelta(seconds=round(pace * (steps - self._step)))
            self._console.print(
                f"step {self._step}/{steps}  loss {self._loss:.4f}  {pace:.3f} s/step  {left} left"
            )
            self._printed = now

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._stop()

    def _stop(self) -> None:
        if hasattr(self, "_bar") and not self._bar.disable:
            self._bar.stop()
