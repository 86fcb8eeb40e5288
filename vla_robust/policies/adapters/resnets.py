"""What ACT and Diffusion Policy share: a ResNet on each frame, no language, and no flow."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from einops import rearrange
from lerobot.utils.constants import IMAGENET_STATS
from torch import Tensor, nn

from vla_robust.errors import InputError, first_line
from vla_robust.policies.base import Policy
from vla_robust.policies.building import without_resnet_download
from vla_robust.policies.capture_outputs import tapped
from vla_robust.policies.checkpoint.weights import load_weights
from vla_robust.policies.processing import Images


class ResNetPolicy(Policy, ABC):
    flow_matching = False
    reads_language = False

    @classmethod
    def configure(cls, entries: Mapping[str, Any], origin: str) -> Any:
        config = super().configure(entries, origin)
        if config.env_state_feature:
            raise InputError(
                f"{origin} reads the simulator's own state (observation.environment_state), which no robot "
                "has. Use a policy that was trained on cameras and the robot's state."
            )
        return config

    @classmethod
    def build(cls, config: Any, *, pretrained_backbone: bool) -> nn.Module:
        try:
            with nullcontext() if pretrained_backbone else without_resnet_download(config):
                return cls.model_class(config)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot build the {config.type} policy on the ResNet {config.pretrained_backbone_weights} "
                f"({first_line(error)}). To start from random weights, set pretrained_backbone_weights to "
                "null in its config."
            ) from error

    @classmethod
    def restore(cls, config: Any, folder: Path) -> nn.Module:
        """As in LeRobot, weights that were saved in half precision compute in fp32, like their inputs."""
        model = cls.build(config, pretrained_backbone=False)
        load_weights(model, folder, widen=True)
        return model

    @classmethod
    def new_processors(cls, model: Any, statistics: dict[str, Any], metadata: Any) -> tuple[Any, Any]:
        """Pixels get ImageNet's statistics, as in `lerobot-train`: a pretrained ResNet expects them."""
        imagenet = {name: torch.tensor(values) for name, values in IMAGENET_STATS.items()}
        pixels = {key: statistics.get(key, {}) | imagenet for key in model.config.image_features}
        return super().new_processors(model, statistics | pixels, metadata)

    def vision_blocks(self, frames: Images) -> dict[str, list[Tensor]]:
        blocks = {}
        for name, frame in frames.items():
            encoder = self._frame_encoder(name)
            stages = [module for module in encoder.modules() if hasattr(module, "downsample")]
            with tapped(stages) as outputs:
                encoder(self.normalise(self.cameras[name], frame.to(self.device)))
            blocks[name] = [rearrange(output, "b c h w -> b (h w) c") for output in outputs]
        return blocks

    @abstractmethod
    def _frame_encoder(self, name: str) -> nn.Module:
        """The module that takes this camera's normalised frames."""
