"""Random numbers and random fields for a batch of frames, made on the frames' device."""

import math

import numpy as np
import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional as F

TABLE = 128
"""Every field is a random window onto one table of noise with this side."""


def indices(rows: np.ndarray, device: torch.device) -> Tensor:
    """On `device`, without waiting for the work that is queued there."""
    return torch.from_numpy(rows).to(device, non_blocking=device.type == "cuda")


class Draws:
    """Each draw has one value for each of `count` frames, and broadcasts against B × 3 × height × width.

    Lengths are fractions of the frame's shorter side, so a distortion looks the same at any resolution.
    `x` and `y` are the pixels' coordinates in that unit, from the centre.
    """

    def __init__(self, frames: Tensor, rng: np.random.Generator) -> None:
        self.count, _, self.height, self.width = frames.shape
        self.side, self.device, self.rng = min(self.height, self.width), frames.device, rng
        self._generator = torch.Generator(self.device).manual_seed(int(rng.integers(2**63)))
        self._table = torch.randn(1, 3, TABLE, TABLE, generator=self._generator, device=self.device)
        self.y = (torch.arange(self.height, device=self.device)[:, None] + (1 - self.height) / 2) / self.side
        self.x = (torch.arange(self.width, device=self.device) + (1 - self.width) / 2) / self.side

    def select(self, chosen: np.ndarray) -> Tensor | None:
        """The rows that are `chosen`, if any. The draws that follow are for those alone."""
        self.count = int(chosen.sum())
        return indices(np.flatnonzero(chosen), self.device) if self.count else None

    def uniform(self, low: float = 0.0, high: float = 1.0, channels: int = 1) -> Tensor:
        return self._empty(channels, 1, 1).uniform_(low, high, generator=self._generator)

    def log_uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return self.uniform(math.log(min(low, high)), math.log(high), channels).exp_()

    def chance(self, probability: float) -> Tensor:
        return self.uniform() < probability

    def normal(self, channels: int = 1, height: int = 1, width: int = 1) -> Tensor:
        return self._empty(channels, height, width).normal_(generator=self._generator)

    def white(self, channels: int = 3) -> Tensor:
        return self.normal(channels, self.height, self.width)

    def length(self, longest: float) -> Tensor:
        """From just under a pixel up to `longest`, evenly on a log scale."""
        return self.log_uniform(0.8 / self.side, longest)

    def colour(self) -> Tensor:
        """From grey to saturated, and from black to white."""
        grey = (self.uniform(-0.15, 1.15)).clamp_(0, 1)
        return torch.lerp(grey, self.uniform(channels=3), self.uniform(-0.3, 1.3).clamp_(0, 1))

    def tinted(self, values: Tensor) -> Tensor:
        """Three independent channels, made alike in half of the frames."""
        return torch.where(self.chance(0.5), values[:, :1], values)

    def axes(self, turned: float = 1.0) -> tuple[Tensor, Tensor]:
        """Coordinates across and along a direction. Unless it is `turned`, it is mostly that of the rows."""
        angle = torch.where(self.chance(turned), self.uniform(0, 2 * math.pi), self.chance(0.3) * math.pi / 2)
        cos, sin = angle.cos(), angle.sin()
        return self.y * cos + self.x * sin, self.x * cos - self.y * sin

    def field(
        self,
        fewest: float,
        most: float,
        channels: int = 1,
        *,
        banded: float = 0.0,
        stepped: float = 0.0,
        repeated: float = 0.0,
        turned: float = 0.4,
    ) -> Tensor:
        """Noise with a deviation near 1, and from `fewest` to `most` independent cells along a side.

        The keywords are the chances that it is constant along one direction, that it is constant within each
        cell, that it is periodic, and that its cells are not aligned with the frame.
        """
        across, along = self.axes(turned)
        cells = self.log_uniform(fewest, most)
        stretch = self.log_uniform(0.6, 1.7) * ~self.chance(banded)
        place = torch.cat([across * cells, along * (cells * stretch)], dim=1) + self.uniform(0, 4, 2)
        if repeated:
            half = self.uniform(1, 3).floor_()
            place = torch.where(self.chance(repeated), (place % (2 * half) - half).abs(), place)
        eased = place - torch.sin(2 * math.pi * place) / (2 * math.pi)
        place = torch.where(self.chance(stepped), place.round(), eased) if stepped else eased
        grid = (place + self.uniform(0, TABLE, 2).floor_()) * (2 / (TABLE - 1)) - 1
        grid = rearrange(grid, "b c h w -> 1 (b h) w c")
        values = F.grid_sample(self._table[:, :channels], grid, padding_mode="reflection", align_corners=True)
        return rearrange(values, "1 c (b h) w -> b c h w", b=self.count)

    def resample(self, frames: Tensor, right: Tensor, down: Tensor, wrap: Tensor | None = None) -> Tensor:
        """Each pixel is read from that far to its right and below it. The edge repeats, unless it `wrap`s."""
        x, y = (
            (self.x + right) * (2 * self.side / self.width),
            (self.y + down) * (2 * self.side / self.height),
        )
        grid = torch.stack(torch.broadcast_tensors(x, y), dim=-1)[:, 0]
        if wrap is not None:
            grid = torch.where(wrap, (grid + 1) % 2 - 1, grid)
        return F.grid_sample(frames, grid, padding_mode="border", align_corners=False)

    def _empty(self, *shape: int) -> Tensor:
        return torch.empty(self.count, *shape, dtype=torch.float32, device=self.device)
