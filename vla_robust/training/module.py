"""The training step that all recipes share. A recipe passes its faults, or overrides `degrade` or `loss`."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from lerobot.utils.constants import ACTION, OBS_STATE
from lightning import LightningModule
from torch import Tensor

from vla_robust.core.seeding import keyed_rng, keyed_seed
from vla_robust.data.samples import IS_PAD, LAGGED, PAD, Batch
from vla_robust.errors import InputError
from vla_robust.policies.base import Policy
from vla_robust.policies.cameras import match_cameras
from vla_robust.policies.families import COMPONENTS
from vla_robust.policies.lora import add_lora
from vla_robust.policies.storage import plain_name
from vla_robust.policies.withholding import state_is_withheld
from vla_robust.training.mixture import Mixture, TrainingFault
from vla_robust.training.rates import default_rates, rate_factor
from vla_robust.training.settings import LoraSettings, OptimizerSettings


class FinetuneModule(LightningModule):
    """Trains `policy` in place on its own loss, with its normalisation statistics left as they are.

    Batches are LeRobot's, with a chunk of actions for each frame. Every random draw is keyed by `seed`
    and the step, so two methods with one seed see the same noise, and a resumed run continues exactly.
    N ranks draw the same random numbers as one process that accumulates N batches.

    Weights that train are in fp32. In a bf16-mixed fit, a large family holds its frozen ones in bf16.

    Args:
        train: the components to train.
        faults: each is applied to its own fraction of the samples.
        cameras: the policy's camera name to the batch's, for those that cannot be matched by name.
        gradient_checkpointing: recompute a large family's activations in place of keeping them.
    """

    _narrows = False

    def __init__(
        self,
        policy: Policy,
        *,
        train: Sequence[str] = COMPONENTS,
        faults: Sequence[TrainingFault] = (),
        optimizer: OptimizerSettings | None = None,
        lora: LoraSettings | None = None,
        cameras: Mapping[str, str] | None = None,
        seed: int = 0,
        gradient_checkpointing: bool = False,
    ) -> None:
        super().__init__()
        self.mixture = Mixture(faults)
        policy.widen()  # Most of a small update is lost when it is added to a bf16 weight.
        self.policy = policy.train()
        policy.set_trainable(train)
        self.lora = lora or LoraSettings()
        if self.lora.rank:
            add_lora(policy, self.lora.rank, self.lora.alpha or self.lora.rank, seed)
        self.settings = optimizer or OptimizerSettings()
        self.preset = policy.config.get_optimizer_preset()
        self.cameras = cameras
        self.seed = seed
        self.gradient_checkpointing = gradient_checkpointing

    def degrade(self, frames: dict[str, Tensor], rng: np.random.Generator) -> dict[str, Tensor]:
        """Apply the faults to a batch's raw frames: camera name to B × 3 × height × width, in 0..1."""
        return self.mixture.degrade(frames, rng) if self.mixture.faults else frames

    def lags(self, samples: int, step: int, part: int) -> dict[str, np.ndarray]:
        """Camera name to each sample's delay in frames, in the `part`-th batch of an optimizer step."""
        return self.mixture.lags(samples, keyed_rng(*self._key(step, part), "degrade"))

    def loss(self, frames: dict[str, Tensor], batch: Batch, draw: tuple[int, ...]) -> Tensor:
        """The loss of `batch` with these degraded `frames`. `draw` seeds the step's random numbers."""
        lags = self.mixture.lags(len(batch[ACTION]), keyed_rng(*draw, "degrade"))
        return self.policy.loss(
            frames,
            self.state(batch),
            batch["task"],
            batch[ACTION],
            is_pad=batch.get(IS_PAD),
            stale={name: torch.from_numpy(lag > 0) for name, lag in lags.items()},
            padding={key.removesuffix(PAD): batch[key] for key in batch if key.endswith(PAD)},
            generator=torch.Generator().manual_seed(keyed_seed(*draw, "flow")),
        )

    def state(self, batch: Batch) -> Tensor:
        return batch[OBS_STATE].flatten(1) if len(self.policy.window.state) == 1 else batch[OBS_STATE]

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        part = batch_index % self.trainer.accumulate_grad_batches
        draw = self._key(self.global_step, part)
        self._check_shapes(batch)
        if not part:  # Lightning would keep the last step's gradients through the forward pass.
            for optimizer in self.trainer.optimizers:
                optimizer.zero_grad()
        lags = {} if LAGGED in batch else self.lags(len(batch[ACTION]), self.global_step, part)
        # Each step of a history gets the same draws, so that a sample's fault lasts through it.
        steps = [self.degrade(frames, keyed_rng(*draw, "degrade")) for frames in self._frames(batch, lags)]
        frames = steps[0]
        if len(steps) > 1:
            frames = {name: torch.stack([step[name] for step in steps], dim=1) for name in frames}
        with self.policy.recomputing() if self.gradient_checkpointing else nullcontext():
            loss = self.loss(frames, batch, draw)
        mean = self.trainer.strategy.reduce(loss.detach().clone())  # So that all ranks stop together.
        if not torch.isfinite(mean):
            raise InputError(
                f"The loss is {mean.item()} at step {self.global_step + 1}, so training stopped. Lower "
                "optimizer.lr or use trainer.precision=32-true, and choose a new output folder."
            )
        rate = self.trainer.optimizers[0].param_groups[0]["lr"]
        self.log("train/loss", mean, prog_bar=True, batch_size=len(batch[ACTION]))
        self.log("train/lr", rate)
        return loss

    def setup(self, stage: str) -> None:
        """Before the weights move to the device. FSDP gathers fp32 shards, and leaves little to save."""
        mixed = stage == "fit" and self.trainer.precision == "bf16-mixed"
        self._narrows = mixed and self.policy.large and self.device_mesh is None
        if self._narrows:
            self.policy.storage.narrow(self.policy.narrowable())

    def teardown(self, stage: str) -> None:
        if self._narrows:
            self.policy.widen()
        self._narrows = False

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """With the bits that bf16 lacks."""
        if self._narrows:
            originals = self.policy.storage.originals
            exact = {
                each: originals.get(plain_name(name)) for name, each in self.policy.lerobot.named_parameters()
            }
            for key, weight in self.named_parameters(remove_duplicate=False):
                if key in checkpoint["state_dict"] and exact.get(weight) is not None:
                    checkpoint["state_dict"][key] = exact[weight]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Frozen weights that it brings would be rounded for good."""
        if self._narrows and checkpoint["state_dict"].keys() >= self.state_dict().keys():
            self.policy.widen()
            self.load_state_dict(checkpoint["state_dict"])
            self.policy.storage.narrow(self.policy.narrowable())

    def configure_model(self) -> None:
        if self.device_mesh is not None:  # Lightning's ModelParallelStrategy leaves the sharding to us.
            from vla_robust.training.sharding import shard

            shard(self, "loss")

    def on_fit_start(self) -> None:
        self.policy.train()  # Lightning keeps the mode that it finds, and an evaluation may have set it.
        self.print(self.describe())

    def describe(self) -> str:
        """The trainable parameters of each component, and the faults."""
        how = f"LoRA of rank {self.lora.rank}" if self.lora.rank else "in full"
        lines = [f"What trains in this {self.policy.family} policy ({how}):"]
        for name, modules in self.policy.components().items():
            parameters = {parameter for module in modules for parameter in module.parameters()}
            trained = sum(parameter.numel() for parameter in parameters if parameter.requires_grad)
            total = sum(parameter.numel() for parameter in parameters)
            lines.append(f"  {name:<7}{f'{trained:,}' if trained else 'frozen: 0'} of {total:,} parameters")
        if state_is_withheld(self.policy):
            lines.append("The robot's state is withheld.")
        if self.policy.reads_freshness:
            lines.append("The policy is told which cameras are late.")
        return "\n".join([*lines, *self.mixture.describe()])

    def configure_optimizers(self) -> Any:
        settings, preset = self.settings, self.preset
        lr = settings.lr or preset.lr
        rates = {} if settings.lr or self.lora.rank else default_rates(self.policy, lr)
        groups: dict[float, list[Tensor]] = {lr: []}
        for weight in (each for each in self.parameters() if each.requires_grad):
            groups.setdefault(rates.get(weight, lr), []).append(weight)
        optimizer = torch.optim.AdamW(
            [{"params": weights, "lr": rate} for rate, weights in groups.items() if weights],
            betas=getattr(preset, "betas", (0.9, 0.999)),
            eps=getattr(preset, "eps", 1e-8),
            weight_decay=preset.weight_decay if settings.weight_decay is None else settings.weight_decay,
            # A fused step undoes fp16's loss scale itself, so clipping would see scaled gradients.
            fused=self.trainer.precision != "16-mixed",
        )
        optimizer.register_step_post_hook(lambda *_: self.policy.after_update())
        steps = self.trainer.estimated_stepping_batches
        if not 0 < steps < math.inf:
            raise InputError("The learning rate's schedule needs an end. Give the Trainer max_steps.")
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: rate_factor(step, int(steps), settings.warmup, settings.final_lr_ratio)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def configure_gradient_clipping(
        self,
        optimizer: Any,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """The Trainer's limit overrides that of the settings, which overrides that of the preset."""
        limits = (gradient_clip_val, self.settings.clip_norm, self.preset.grad_clip_norm)
        limit = next(limit for limit in limits if limit is not None)
        if limit:
            by_value = gradient_clip_algorithm == "value"
            clip = torch.nn.utils.clip_grad_value_ if by_value else torch.nn.utils.clip_grad_norm_
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            clip(weights, limit, foreach=self.device.type != "mps")

    def _key(self, step: int, part: int) -> tuple[int, ...]:
        """The RNG key of a batch. `part` counts this rank's accumulated batches within the step."""
        ranks = self._trainer.world_size if self._trainer else 1
        return self.seed, step, part * ranks + self.global_rank

    def _frames(self, batch: Batch, lags: Mapping[str, np.ndarray]) -> list[dict[str, Tensor]]:
        """The frames of each step of the policy's window, oldest first."""
        keys = [key for key, value in batch.items() if isinstance(value, Tensor) and value.ndim >= 4]
        offsets = self.policy.window.frames
        steps: list[dict[str, Tensor]] = [{} for _ in offsets]
        for name, key in match_cameras(self.policy.inputs, keys, self.cameras, setting="cameras").items():
            window = batch[key] if batch[key].ndim == 5 else batch[key][:, None]
            spare = self.mixture.history if name in lags else 0
            needed = [*range(offsets[0] - spare, offsets[-1] + 1)] if spare else list(offsets)
            if window.shape[1] != len(needed):
                raise InputError(
                    f"The batch's {key} is {tuple(batch[key].shape)}, but "
                    f"{'delays need' if spare else 'the policy needs'} {len(needed)} frames for each sample. "
                    f"Use `Demonstrations`, or add {key!r}: [i / fps for i in {_listed(needed)}] to the "
                    "dataset's delta_timestamps."
                )
            for place, step in enumerate(steps):
                frame = window[:, place]
                if spare:  # The loader did not read the older frame itself.
                    late = needed.index(offsets[place]) - lags[name]
                    frame = window[torch.arange(len(window)), torch.from_numpy(late)]
                frame = frame.contiguous(memory_format=torch.channels_last)
                step[name] = frame.float().div_(255) if frame.dtype == torch.uint8 else frame
        return steps

    def _check_shapes(self, batch: Batch) -> None:
        offsets = self.policy.window.actions
        if batch[ACTION].shape[1:] != (chunk := (len(offsets), self.policy.action_dim)):
            raise InputError(
                f"The batch's actions are {tuple(batch[ACTION].shape)}, but the policy needs B × {chunk}. "
                f"Open the dataset with delta_timestamps={{'action': [i / fps for i in {_listed(offsets)}]}}."
            )


def _listed(offsets: Sequence[int]) -> str:
    """As a user would write them in Python."""
    if list(offsets) != list(range(offsets[0], offsets[-1] + 1)):
        return str(list(offsets))
    return f"range({f'{offsets[0]}, ' if offsets[0] else ''}{offsets[-1] + 1})"
