"""Pocket's vision component: one frame to an 8×8 grid of tokens, with no knowledge of the task."""

import math

from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

GRID = 8


class FeedForward(nn.Module):
    """A residual two-layer perceptron on each token."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 2 * width)
        self.down = nn.Linear(2 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens + self.down(F.relu(self.up(self.norm(tokens))))


class Vision(nn.Module):
    def __init__(self, image_size: int, width: int, layers: int) -> None:
        super().__init__()
        self.image_size = image_size
        channels = width // 2
        stem: list[nn.Module] = [nn.Conv2d(3, channels, 6, stride=4, padding=1)]
        for _ in range(int(math.log2(image_size // (4 * GRID)))):
            stem += [nn.ReLU(), nn.Conv2d(channels, width, 3, stride=2, padding=1)]
            channels = width
        self.stem = nn.Sequential(*stem)
        self.blocks = nn.ModuleList(FeedForward(width) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, frames: Tensor) -> Tensor:
        """(B, 3, height, width) in 0..1 to tokens (B, 64, width)."""
        if frames.shape[-2:] != (self.image_size, self.image_size):
            frames = F.adaptive_avg_pool2d(frames, self.image_size)
        tokens = rearrange(self.stem(4 * frames - 2), "b c h w -> b (h w) c")
        for block in self.blocks:
            tokens = block(tokens)
        return self.norm(tokens)
