"""Diffusion Policy: a U-Net that denoises a horizon of actions, given the last few observations.

The horizon starts at the oldest of those. A chunk is the part of it from the present on.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from lerobot.policies.diffusion.configuration_diffusion import DiffusionConfig
from lerobot.policies.diffusion.modeling_diffusion import DiffusionPolicy
from lerobot.utils.constants import ACTION, OBS_STATE
from torch import Tensor, nn

from vla_robust.arithmetic.components import PREFIXES
from vla_robust.policies.adapters.resnets import ResNetPolicy
from vla_robust.policies.base import Encoding
from vla_robust.policies.checkpoint.processors import SavedProcessor, saved_widths
from vla_robust.policies.dropout import generator_from, global_draws_from
from vla_robust.policies.override import NO_OVERRIDE, Override


@dataclass(frozen=True)
class DiffusionEncoding(Encoding):
    """Its tokens are one vector for each observation of the history."""

    condition: Tensor


def _chunk_size(config: Any) -> int:
    return config.horizon - config.n_obs_steps + 1


class Diffusion(ResNetPolicy):
    config_class = DiffusionConfig
    model_class = DiffusionPolicy
    component_prefixes = PREFIXES["diffusion"]

    @classmethod
    def configure(cls, entries: Mapping[str, Any], origin: str) -> Any:
        config = super().configure(entries, origin)
        config.n_action_steps = min(config.n_action_steps, _chunk_size(config))
        return config

    @classmethod
    def saved_sizes(
        cls, config: Any, pre: SavedProcessor, post: SavedProcessor, cameras: Collection[str]
    ) -> tuple[int, int, int]:
        return _chunk_size(config), *saved_widths(config, pre, post, cameras, cls.pads_state)

    @property
    def chunk_size(self) -> int:
        return _chunk_size(self.config)

    @property
    def history(self) -> int:
        return self.config.n_obs_steps

    @property
    def noise_shape(self) -> tuple[int, int]:
        return self.config.horizon, self.action_dim

    def train(self, mode: bool = True) -> Self:
        """A frozen encoder's batch norms keep their statistics too."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad:
                module.eval()
        return self

    def _frame_encoder(self, name: str) -> nn.Module:
        encoder = self.lerobot.diffusion.rgb_encoder
        return encoder[self._filled_roles().index(name)] if isinstance(encoder, nn.ModuleList) else encoder

    def _encode(self, batch: dict[str, Any], override: Override) -> DiffusionEncoding:
        names, steps = self._filled_roles(), (len(batch[OBS_STATE]), self.history)
        frames = [batch[self.cameras[name]].flatten(0, -4) for name in names]
        if self.config.use_separate_rgb_encoder_per_camera:
            features = [self._frame_encoder(name)(each) for name, each in zip(names, frames, strict=True)]
        else:  # One call, so that batch norms train on all cameras together, as in LeRobot.
            features = self._frame_encoder(names[0])(torch.cat(frames)).chunk(len(names))
        tokens = {
            name: override.apply(name, each.unflatten(0, steps))
            for name, each in zip(names, features, strict=True)
        }
        condition = torch.cat([batch[OBS_STATE].reshape(*steps, -1), *tokens.values()], dim=-1)
        return DiffusionEncoding(tokens, condition.flatten(1))

    def _sample(self, encoding: DiffusionEncoding, noise: Tensor) -> Tensor:
        # DDPM draws again at each of its steps. Each sample's draws follow from its own noise.
        generators = [generator_from(each) for each in noise.cpu().split(1)]
        condition = encoding.condition.expand(len(noise), -1)
        horizon = self.lerobot.diffusion.conditional_sample(len(noise), condition, generators, noise)
        return horizon[:, self.history - 1 :]

    def _errors(self, encoding: DiffusionEncoding, horizon: Tensor, noise: Tensor, time: Tensor) -> Tensor:
        model, levels = self.lerobot.diffusion, self.config.num_train_timesteps
        level = (time * levels).long().clamp(max=levels - 1)
        noisy = model.noise_scheduler.add_noise(horizon, noise, level)
        predicted = model.unet(noisy, level, global_cond=encoding.condition.expand(len(noise), -1))
        return predicted - (noise if self.config.prediction_type == "epsilon" else horizon)

    def _flow_errors(
        self, encoding: DiffusionEncoding, target: Tensor, noise: Tensor, time: Tensor
    ) -> Tensor:
        """The target's first action stands in for those of the past."""
        past = self.history - 1
        horizon = target[:, (torch.arange(self.config.horizon) - past).clamp(min=0)]
        return self._errors(encoding, horizon, noise, time).roll(-past, dims=1)

    def _loss(self, batch: dict[str, Any], noise: Tensor, time: Tensor, generator: torch.Generator) -> Tensor:
        """LeRobot's `forward`, which would draw its own noise."""
        with global_draws_from(generator, self.device):
            errors = self._errors(self._encode(batch, NO_OVERRIDE), batch[ACTION], noise, time).square()
        is_pad = batch.get(f"{ACTION}_is_pad")
        if is_pad is None or not self.config.do_mask_loss_for_padding:
            return errors.mean()
        return (errors.mean(dim=2) * ~is_pad).sum() / (~is_pad).sum().clamp(min=1)
