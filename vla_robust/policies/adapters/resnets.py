"""What ACT and Diffusion Policy share: a ResNet on each frame, no language, and no flow."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from einops import rearrange
from lerobot.utils.constants import IMAGENET_STATS
from torch import Tensor, nn

from vla_robust.errors import InputError, first_line
from vla_robust.policies.base import Policy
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
        named = config.pretrained_backbone_weights
        # LeRobot would download the ResNet only to overwrite it with the checkpoint.
        config.pretrained_backbone_weights = named if pretrained_backbone else None
        try:
            return cls.model_class(config)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot build the {config.type} policy on the ResNet {named} ({first_line(error)}). "
                "To start from random weights, set pretrained_backbone_weights to null in its config."
            ) from error
        finally:
            config.pretrained_backbone_weights = named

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

    def preprocess(
        self, frames: Images, state: Tensor, instructions: Sequence[str], actions: Tensor | None = None
    ) -> dict[str, Any]:
        """A ResNet takes any size without complaint, and then sees a crop or another scale."""
        batch = super().preprocess(frames, state, instructions, actions)
        for name, key in self.cameras.items():
            given, trained = tuple(frames[name].shape[-2:]), _size(self.config.image_features[key].shape)
            processed = tuple(batch[key].shape[-2:])  # A processor step may crop or resize.
            if trained not in (given, processed) and not getattr(self.config, "resize_shape", None):
                raise InputError(
                    f"The {name} frames are {given}, but this {self.family} policy was trained on {trained} "
                    "and does not resize. Give it that size, as with env.image_size. A fine-tune keeps its "
                    f"base's shapes: if it did learn from {given}, correct that of {key} in its config.json."
                )
        return batch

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


def _size(shape: Sequence[int]) -> tuple[int, ...]:
    """Height and width. LeRobot orders a shape by the dataset's names of its axes, which may mislead it."""
    channels = shape.index(3) if 3 in shape else 0
    return (*shape[channels + 1 :], *shape[:channels])
