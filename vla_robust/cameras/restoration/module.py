"""Trains the network of `restore` on clean frames."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor
from torch.nn import functional as F

from vla_robust.cameras.distortions.draws import indices
from vla_robust.cameras.restoration.lessons import Lesson, make_lesson
from vla_robust.cameras.restoration.muon import Muon
from vla_robust.cameras.restoration.network import RestorerNetwork, as_batch
from vla_robust.cameras.restoration.settings import STEPS, RestoreSettings
from vla_robust.core.exits import ordinary_exits
from vla_robust.core.progress import ProgressBar
from vla_robust.core.seeding import keyed_rng
from vla_robust.errors import InputError

Features = Callable[[str, Tensor], Tensor]
"""A camera's name and frames to a policy's visual features, B × patches × width."""

BATCH_PIXELS, FEWEST_FRAMES, MOST_FRAMES = 2**19, 4, 32
WARMUP, GATE_WEIGHT = 0.03, 0.04
HIDING_WEIGHT, KEPT, FAINT, SMALL = 0.2, 0.85, 0.04, 0.01
"""A thing must keep this share of its contrast. Fainter or smaller than that, it counts less."""
UNHARMED, HARMED = 1 / 255, 4 / 255
"""Between these root mean square changes, a frame's label rises from clean to distorted."""


class RestorerModule(LightningModule):
    """A batch maps camera names to clean frames, B × 3 × height × width in 0..1. The module distorts them.

    Args:
        features: those of a policy, to be matched with `feature_weight`. The policy is not changed.
    """

    def __init__(
        self,
        network: RestorerNetwork | None = None,
        lr: float = RestoreSettings.lr,
        features: Features | None = None,
        feature_weight: float = 1.0,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.network = network or RestorerNetwork()
        self.lr, self.features, self.feature_weight, self.seed = lr, features, feature_weight, seed

    def training_step(self, batch: Mapping[str, Tensor], batch_index: int) -> Tensor:
        rng = keyed_rng("restore", self.seed, self.current_epoch, batch_index, self.global_rank)
        alike: dict[torch.Size, dict[str, Tensor]] = {}
        for name, frames in batch.items():
            alike.setdefault(frames.shape[1:], {})[name] = frames
        loss = torch.stack([self.loss(cameras, rng) for cameras in alike.values()]).mean()
        self.log("train/loss", loss, batch_size=sum(map(len, batch.values())))
        return loss

    def loss(self, cameras: Mapping[str, Tensor], rng: np.random.Generator) -> Tensor:
        """For cameras whose frames have one size."""
        with torch.autocast(self.device.type, enabled=False):
            lesson = make_lesson(torch.cat(list(cameras.values())), rng)
        restored, scores = self.network(lesson.seen)
        harm = (lesson.seen - lesson.scene).square().mean(dim=(1, 2, 3)).sqrt()
        labels = ((harm - UNHARMED) / (HARMED - UNHARMED)).clamp(0, 1)
        loss = pixel_loss(restored, lesson) + GATE_WEIGHT * F.binary_cross_entropy_with_logits(scores, labels)
        loss = loss + HIDING_WEIGHT * hiding_loss(restored, lesson)
        if self.features:
            counts = [len(frames) for frames in cameras.values()]
            pairs = zip(cameras, restored.split(counts), lesson.scene.split(counts), strict=True)
            distances = [
                _distance(self.features(name, ours), self.features(name, true).detach())
                for name, ours, true in pairs
            ]
            loss = loss + 0.1 * self.feature_weight * torch.cat(distances).mean()
        return loss

    def backward(self, loss: Tensor, *_: Any, **__: Any) -> None:
        loss.backward(inputs=list(self.network.parameters()))  # The policy's weights get no gradient.

    def configure_optimizers(self) -> Any:
        optimizer, steps = Muon(self.network.parameters(), self.lr), self.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / (WARMUP * steps), 1, 1.4 * (1 - step / steps))
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def pixel_loss(restored: Tensor, lesson: Lesson) -> Tensor:
    """Each frame's root mean square error, and its absolute error, which keeps plain areas free of noise.

    The absolute error alone would favour the likeliest picture, and so erase a thing that is barely seen.
    """
    errors = restored - lesson.scene
    squares = (lesson.weights * errors.square()).mean(dim=(1, 2, 3))
    return (squares + 1e-5).sqrt().mean() + 0.5 * errors.abs().mean()


def hiding_loss(restored: Tensor, lesson: Lesson) -> Tensor:
    """The share of the things' contrast that is missing. A faint thing counts as much as a bright one.

    A hand in the table's colour could also be a shadow. This settles such doubts in favour of the hand.
    """
    things = lesson.scene - lesson.bare
    contrast = things.square().mean(dim=1)
    lacking = (KEPT * contrast - ((restored - lesson.bare) * things).mean(dim=1)) / (contrast + FAINT**2)
    area = (contrast / (contrast + FAINT**2)).mean(dim=(1, 2))
    return (lacking.clamp(0, 1.5).mean(dim=(1, 2)) / (area + SMALL)).mean()


def _distance(ours: Tensor, true: Tensor) -> Tensor:
    ours, true = (F.layer_norm(each.float(), each.shape[-1:]) for each in (ours, true))
    return ((ours - true).square().mean(dim=(1, 2)) + 1e-4).sqrt()


def train_restorer(
    module: RestorerModule,
    frames: Mapping[str, Tensor],
    settings: RestoreSettings,
    autocast: bool = False,
    tick: Callable[[], None] = lambda: None,
) -> RestorerNetwork:
    """`frames` has each camera's uint8 frames, N × height × width × 3, on the device to train on."""
    device, steps = next(iter(frames.values())).device, settings.steps or STEPS
    pixels = max(each.shape[1] * each.shape[2] for each in frames.values())
    size = settings.batch_size or min(max(BATCH_PIXELS // pixels, FEWEST_FRAMES), MOST_FRAMES)
    module.lr = settings.lr * min(1, size / MOST_FRAMES) ** 0.5
    with _on_its_own(), ordinary_exits(), ProgressBar("Training the restorer", steps, "step") as bar:
        Trainer(
            accelerator=device.type,
            devices=[device.index or 0] if device.type == "cuda" else 1,
            precision="bf16-mixed" if autocast else "32-true",
            plugins=[LightningEnvironment()],
            max_steps=steps,
            gradient_clip_val=1.0,
            callbacks=[_Progress(bar, tick)],
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        ).fit(module, _batches(frames, size, module.seed))
    if not all(weight.isfinite().all() for weight in module.network.parameters()):
        raise InputError(f"The restorer's training diverged at restore.lr={settings.lr:g}. Lower it.")
    return module.network.to(device)


def _batches(frames: Mapping[str, Tensor], size: int, seed: int) -> Iterator[dict[str, Tensor]]:
    """The cameras share each batch, and take turns at what does not divide."""
    for step in count():
        rng, owners = keyed_rng("frames", seed, step), (step * size + np.arange(size)) % len(frames)
        yield {
            name: as_batch(own[indices(rng.integers(len(own), size=share), own.device)])
            for (name, own), share in zip(frames.items(), np.bincount(owners), strict=False)
            if share
        }


class _Progress(Callback):
    def __init__(self, bar: ProgressBar, tick: Callable[[], None]) -> None:
        self._bar, self._tick, self._loss = bar, tick, torch.zeros(())
        self._note = ""

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        self._loss = self._loss + outputs["loss"]
        if trainer.global_step % 50 == 0:  # Reading the loss waits for the GPU.
            self._note, self._loss = f"loss {self._loss / 50:.4f}", torch.zeros(())
        self._bar.advance(self._note)
        self._tick()


@contextmanager
def _on_its_own() -> Iterator[None]:
    """A calibration may be made within another Trainer's validation, whose rank a new Trainer would reset."""
    log = logging.getLogger("lightning.pytorch")
    level, rank = log.level, vars(rank_zero_only)["rank"]
    log.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings(), torch.enable_grad():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        log.setLevel(level)
        vars(rank_zero_only)["rank"] = rank
