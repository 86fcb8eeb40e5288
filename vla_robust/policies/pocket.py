"""Pocket, the built-in policy."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from vla_robust.policies.base import Encoding, Policy
from vla_robust.policies.builtin.configuration_pocket import PocketConfig
from vla_robust.policies.builtin.modeling_pocket import Context, PocketPolicy, flow_time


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

    def _encode(self, batch: dict[str, Any]) -> PocketEncoding:
        return PocketEncoding(self.lerobot.encode(batch))

    def _sample(self, encoding: PocketEncoding, noise: Tensor) -> Tensor:
        tokens, readable = encoding.context
        context = Context(tokens.expand(len(noise), -1, -1), readable)
        return self.lerobot.model.sample(context, noise)

    def _flow_time(self, uniform: Tensor) -> Tensor:
        return flow_time(uniform)
