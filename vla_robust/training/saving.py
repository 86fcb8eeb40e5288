"""What a run writes while it trains: the state to resume from, and an early export."""

from pathlib import Path
from typing import Any

from lightning import Callback, Trainer

from vla_robust.policies.export import export_policy


class SaveState(Callback):
    """Keeps one checkpoint. A kill at any moment leaves the new one or the last one, whole."""

    def __init__(self, file: Path, every: int) -> None:
        self.file = file
        self.every = every

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        stepped = (index + 1) % trainer.accumulate_grad_batches == 0
        if stepped and trainer.global_step % self.every == 0 and trainer.global_step < trainer.max_steps:
            draft = self.file.with_suffix(".partial")
            trainer.save_checkpoint(draft, weights_only=False)
            draft.replace(self.file)


class ExportEarly(Callback):
    def __init__(self, folder: Path, step: int) -> None:
        self.folder = folder
        self.step = step

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        if trainer.global_step == self.step and not self.folder.exists():
            export_policy(pl_module.policy, self.folder)
