"""Pocket, the built-in policy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from vla_robust.policies.base import Encoding, Policy
from vla_robust.policies.builtin.configuration_pocket import PocketConfig
from vla_robust.policies.builtin.modeling_pocket import Context, PocketPolicy, flow_time
from vla_robust.policies.taps import tapped


@dataclass(frozen=True)
class PocketEncoding(Encoding):
    context: Context


class Pocket(Policy):
    config_class = PocketConfig
    batch_size = 64

    @classmethod
    def build(cls, config: Any, *, pretrained_backbone: bool) -> nn.Module:
        return PocketPolicy(config)

    @property
    def noise_shape(self) -> tuple[int, int]:
        return self.chunk_size, self.action_dim

    def components(self) -> dict[str, list[nn.Module]]:
        model = self.lerobot.model
        return {"vision": [model.vision], "vlm": [model.fusion], "expert": [model.expert]}

    def adaptable_layers(self) -> list[nn.Linear]:
        return [layer.cross_attn.k_proj for layer in self.lerobot.model.expert.layers]

    def vision_blocks(self, frames: Mapping[str, Tensor]) -> dict[str, list[Tensor]]:
        vision, blocks = self.lerobot.model.vision, {}
        for role, frame in frames.items():
            with tapped(vision.blocks) as blocks[role]:
                vision(self.normalise(self.cameras[role], frame.to(self.device)))
        return blocks

    def _encode(self, batch: dict[str, Any]) -> PocketEncoding:
        with tapped([self.lerobot.model.vision]) as outputs:
            context = self.lerobot.encode(batch)
        tokens = dict(zip(self.config.image_features, outputs, strict=True))
        return PocketEncoding({role: tokens[key] for role, key in self.cameras.items()}, context)

    def _sample(self, encoding: PocketEncoding, noise: Tensor) -> Tensor:
        return self.lerobot.model.sample(encoding.context, noise)

    def _flow_errors(self, encoding: PocketEncoding, target: Tensor, noise: Tensor, time: Tensor) -> Tensor:
        noisy = torch.lerp(target, noise, time[:, None, None])
        return self.lerobot.model.expert(noisy, time, *encoding.context) - (noise - target)

    def _flow_time(self, uniform: Tensor) -> Tensor:
        return flow_time(uniform)
