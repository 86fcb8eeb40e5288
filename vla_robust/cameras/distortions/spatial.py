"""Distortions that move pixels or mix them with their neighbours."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from vla_robust.cameras.distortions.draws import Draws


def warp(frames: Tensor, draws: Draws) -> Tensor:
    """A displacement field, at any scale from the frame's to a pixel's."""
    field = draws.field(2, draws.side, 2, banded=0.15, stepped=0.3, repeated=0.15)
    outliers = field.abs().amax(dim=1, keepdim=True) > draws.uniform(0.8, 1.8)
    shift = field * torch.where(draws.chance(0.25), 2.0 * outliers, 1.0) * draws.length(0.06)
    return draws.resample(frames, shift[:, :1], shift[:, 1:])


def slip(frames: Tensor, draws: Draws) -> Tensor:
    """Bands of the frame slide along themselves, as lines do that are read at different times."""
    bands = draws.field(2, draws.side, 2, banded=1, stepped=0.6, repeated=0.2, turned=0)
    shift = bands[:, :1] * (bands[:, 1:] > draws.uniform(-3, 0.8)) * draws.uniform(0.12, 0.48).square()
    are_rows = bands.diff(dim=2).abs().mean((1, 2, 3)) >= bands.diff(dim=3).abs().mean((1, 2, 3))
    are_rows = are_rows.view(-1, 1, 1, 1)
    return draws.resample(frames, shift * are_rows, shift * ~are_rows, wrap=draws.chance(0.6))


def smear(frames: Tensor, draws: Draws) -> Tensor:
    """The mean of copies along a random affine motion: a trail to one side or both, or a single echo."""
    kind, size = draws.uniform(), draws.uniform(0.15, 1).square()
    heading = draws.uniform(0, 2 * math.pi)
    slide = 0.25 * size * (kind < 0.65)
    zoom, spin = (0.25 * size * (kind > 0.55) * draws.normal(2).clamp_(-1.5, 1.5)).split(1, dim=1)
    x, y = draws.x - 0.08 * draws.normal(), draws.y - 0.08 * draws.normal()
    spin = spin * draws.chance(0.5)
    right, down = slide * heading.cos() + zoom * x - spin * y, slide * heading.sin() + zoom * y + spin * x
    trails, weight = ~draws.chance(0.2), draws.uniform(0.15, 0.65).clamp_(max=0.5)
    back = -(weight + 0.45) * (draws.chance(0.4) & trails)
    frames = draws.resample(frames, back * right, back * down)
    # Each pass doubles the number of copies, and halves the gap between them.
    for halvings in range(max(4, round(math.log2(draws.side)) - 2)):
        moved = draws.resample(frames, right / 2**halvings, down / 2**halvings)
        frames = torch.lerp(frames, moved, 0.5 * trails if halvings else weight)
    return frames


def refilter(frames: Tensor, draws: Draws) -> Tensor:
    """A random anisotropic transfer function. It softens, rings or sharpens."""
    margin = draws.side // 8
    padded = F.pad(frames, (margin,) * 4, mode="replicate")
    height, width = padded.shape[2:]
    down = torch.fft.fftfreq(height, 1 / draws.side, device=draws.device)[:, None]
    right = torch.fft.rfftfreq(width, 1 / draws.side, device=draws.device)
    angle, reach = draws.uniform(0, math.pi), draws.length(0.11)
    narrow = reach * draws.uniform(0.1, 2).clamp_(max=1)
    first, second = down * angle.cos() + right * angle.sin(), right * angle.cos() - down * angle.sin()
    spread = 2 * math.pi**2 * ((reach * first).square() + (narrow * second).square())
    passed = torch.exp(-spread.pow(draws.log_uniform(0.6, 2.2)))
    amount = torch.where(draws.chance(0.12), draws.uniform(-3, -0.5), draws.uniform(0.5, 2.5).clamp_(max=1))
    filtered = torch.fft.irfft2(torch.fft.rfft2(padded) * (1 + amount * (passed - 1)), (height, width))
    return filtered[..., margin : height - margin, margin : width - margin]
