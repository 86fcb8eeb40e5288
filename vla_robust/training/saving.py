"""Saves the checkpoint from which a run resumes."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from vla_robust.core.atomic import atomic_file
from vla_robust.core.ranks import Ranks
from vla_robust.core.seeding import keyed_seed
from vla_robust.errors import InputError
from vla_robust.training.module import FinetuneModule
from vla_robust.training.signals import Signals


def saved_choices(file: Path) -> tuple[str, int]:
    """The precision and LoRA rank of the run that wrote this. It is memory-mapped, so no weight is read."""
    checkpoint = torch.load(file, "cpu", weights_only=True, mmap=True)
    ours = (weight for name, weight in checkpoint["state_dict"].items() if ".lora_A." in name)
    return checkpoint["precision"], checkpoint.get("lora_rank", len(next(ours, ())))


class DirectIO(TorchCheckpointIO):
    """Writes beside the target. Lightning would buffer the file in memory and in the temp folder."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        try:
            with atomic_file(Path(path)) as draft, draft.open("wb") as file:
                torch.save(checkpoint, file)
                file.flush()
                os.fsync(file.fileno())
        except RuntimeError as error:  # On a full disk, PyTorch fails again while closing the archive.
            raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None


class OnlyWhatChanges(Callback):
    """Leaves the frozen weights out of a checkpoint. A run that resumes has them from its starting policy."""

    def __init__(self, module: FinetuneModule, file: Path) -> None:
        # Without components, a weight that has no gradient may be a moving average of those that have one.
        known = "components" in module.policy.capabilities
        frozen = {
            name: weight
            for name, weight in module.named_parameters(remove_duplicate=False)
            if not weight.requires_grad and (known or ".base_layer." in name)
        }
        self._names, self._file = frozenset(frozen), file
        self._mark = f"{keyed_seed(repr([each.flatten()[:16].tolist() for each in frozen.values()])):x}"
        module.strict_loading = False

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        weights = checkpoint["state_dict"]
        checkpoint["state_dict"] = {name: weights[name] for name in weights if name not in self._names}
        checkpoint |= {"frozen": self._mark, "lora_rank": pl_module.lora.rank or 0}

    def on_load_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Earlier releases stored all the weights, and no mark."""
        stored = checkpoint.get("state_dict")  # FSDP has taken it out.
        fits = stored is None or stored.keys() ^ pl_module.state_dict().keys() <= self._names
        if not fits or checkpoint.get("frozen", self._mark) != self._mark:
            raise InputError(
                f"The checkpoint {self._file} continues from other weights or settings than these. Give the "
                "policy and the settings that the run began with, or choose a new output folder."
            )


class SaveState(Callback):
    """Keeps one checkpoint. It is replaced atomically, so a kill leaves the new or the previous one.

    Once any rank has received a signal, all ranks finish the current step, save and stop.
    `on_step` gets each step's number before it is saved, so that a resumed run never skips that call.
    """

    def __init__(self, file: Path, every: int, signals: Signals, ranks: Ranks, on_step: Callable) -> None:
        self.file, self.every, self.signals, self.ranks, self.on_step = file, every, signals, ranks, on_step

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["precision"] = trainer.precision

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        if (index + 1) % trainer.accumulate_grad_batches:
            return
        self.on_step(step := trainer.global_step)
        received = set[int]().union(*self.ranks.gather({*self.signals.received}))
        if received or (step % self.every == 0 and step < trainer.max_steps):
            # It ends in a barrier, which matters: a launcher kills the job as soon as one rank stops.
            trainer.save_checkpoint(self.file, weights_only=False)
        if received:
            if self.ranks.leads:
                print(f"Saved step {step} to resume from.", file=sys.stderr, flush=True)
            self.signals.stop(received, self.ranks)
