"""Distortions that add to pixels, or round them."""

import math

import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional as F

from vla_robust.cameras.distortions.draws import Draws


def grain(frames: Tensor, draws: Draws) -> Tensor:
    """Broadband noise: white, or correlated over cells or lines."""
    cells = draws.field(8, draws.side, 3, banded=0.4, stepped=0.4, repeated=0.15)
    noise = draws.tinted(torch.where(draws.chance(0.55), draws.white(), cells))
    return _with_noise(frames, noise * draws.uniform(0.1, 0.58).square(), draws)


def waves(frames: Tensor, draws: Draws) -> Tensor:
    """Narrow-band noise: one or two plane waves, which may be bent, of any direction and frequency."""
    noise, bend = torch.zeros_like(frames), draws.field(0.5, 3) * draws.uniform(-12, 6).clamp_(min=0)
    for chance in (1.0, 0.3):
        phase = 2 * math.pi * draws.axes(0.7)[0] * draws.log_uniform(2, draws.side / 2) + bend
        noise += torch.sin(phase + draws.tinted(draws.uniform(0, 2 * math.pi, 3))) * draws.chance(chance)
    squared = (noise * draws.log_uniform(1, 6)).clamp_(-1, 1)
    return _with_noise(
        frames, torch.where(draws.chance(0.3), squared, noise) * draws.uniform(0.04, 0.4), draws
    )


def _with_noise(frames: Tensor, noise: Tensor, draws: Draws) -> Tensor:
    return frames + noise * torch.where(draws.chance(0.25), 2 * frames, 1.0)


def relevel(frames: Tensor, draws: Draws) -> Tensor:
    """Few grey levels, with or without dither."""
    levels = draws.log_uniform(2, 14)
    dither = 0.3 * draws.white(1) * draws.chance(0.3)
    offset = draws.uniform(-0.5, 0.5)
    return ((frames * levels + dither + offset).round() - offset * draws.chance(0.7)) / levels


def subsample(frames: Tensor, draws: Draws) -> Tensor:
    """Read a coarser grid, with the aliasing that this brings."""
    wide = draws.length(0.1) + 1 / draws.side
    high = torch.where(draws.chance(0.6), wide, draws.length(0.1))
    right, down = (draws.x / wide).round() * wide - draws.x, (draws.y / high).round() * high - draws.y
    return draws.resample(frames, right, down)


def requantise(frames: Tensor, draws: Draws) -> Tensor:
    """Round the cosine coefficients of blocks, the finer ones more coarsely. A batch has one block size."""
    size = max(2, round(math.exp(draws.rng.uniform(math.log(3), math.log(max(4, draws.side / 6))))))
    index = torch.arange(size, device=draws.device)
    basis = F.normalize(torch.cos(math.pi / size * index[:, None] * (index + 0.5)), dim=1)
    padded = F.pad(frames, (0, -draws.width % size, 0, -draws.height % size), mode="replicate")
    grey = padded.mean(dim=1, keepdim=True)
    parts = torch.cat([grey, padded - grey], dim=1)
    blocks = rearrange(parts, "b c (y h) (x w) -> b c (y x) h w", h=size, w=size)
    fineness = (index[:, None] + index) * draws.log_uniform(0.05, 6)
    step = (size * draws.log_uniform(0.02, 0.16) * (1 + fineness))[:, None]
    blocks = basis.T @ ((basis @ blocks @ basis.T / step).round() * step) @ basis
    parts = rearrange(blocks, "b c (y x) h w -> b c (y h) (x w)", y=padded.shape[2] // size)
    return (parts[:, :1] + parts[:, 1:])[..., : draws.height, : draws.width]
