"""Distortions of colour and brightness. They leave every pixel in its place."""

import math

import torch
from torch import Tensor

from vla_robust.cameras.distortions.draws import Draws


def recolour(frames: Tensor, draws: Draws) -> Tensor:
    """Turn, mirror and scale the plane of the hues, then apply a random colour matrix."""
    grey = frames.mean(dim=1, keepdim=True)
    chroma = torch.where(draws.chance(0.25), frames.flip(1), frames) - grey
    angle = draws.uniform(-math.pi, math.pi) * draws.uniform(-0.7, 1.3).clamp_(0, 1)
    quarter_turn = (chroma.roll(1, dims=1) - chroma.roll(-1, dims=1)) / math.sqrt(3)
    saturation = torch.where(draws.chance(0.4), draws.uniform(0.05, 2), 1.0)
    frames = grey + saturation * (chroma * angle.cos() + quarter_turn * angle.sin())
    size = draws.uniform(0, 0.5).square()
    mixed = torch.einsum("boi,bihw->bohw", (size * draws.normal(3, 3))[..., 0], frames)
    return frames + mixed + 0.4 * size * draws.normal(3)


def retone(frames: Tensor, draws: Draws) -> Tensor:
    """A random tone curve: a power, a gain, a contrast and a ripple."""
    power = draws.log_uniform(0.35, 2.8).pow(draws.chance(0.5))
    gain = (
        draws.log_uniform(0.1, 3.5).pow(draws.chance(0.7)) * (draws.uniform(0, 0.3) * draws.normal(3)).exp()
    )
    contrast = draws.log_uniform(0.2, 2.5).pow(draws.chance(0.3)) * (1 - 2.0 * draws.chance(0.04))
    frames = 0.5 + contrast * (frames.pow(power) - 0.5)
    ripple = torch.sin(frames * draws.uniform(2, 12) + draws.tinted(draws.uniform(0, 2 * math.pi, 3)))
    return gain * (frames + ripple * draws.uniform(-0.4, 0.2).clamp_(min=0))


def shade(frames: Tensor, draws: Draws) -> Tensor:
    """Multiply by a field, which may also fall off towards the corners."""
    field = draws.field(0.7, 12, 3, banded=0.3, stepped=0.2, repeated=0.2)
    field = torch.where(draws.chance(0.8), field[:, :1], field)
    corners = (draws.x.square() + draws.y.square()) * draws.uniform(-10, 5).clamp_(min=0)
    return frames * (field * draws.uniform(0.1, 0.8) - corners - draws.uniform(0, 0.7)).exp().clamp_(0.1, 3)


def veil(frames: Tensor, draws: Draws) -> Tensor:
    """Blend with a cloudy picture, or add its light. The scene always shows through."""
    broad, fine = draws.field(0.5, 5, 3), draws.field(4, 24, 3)
    cloud = draws.tinted(broad + draws.uniform(0, 0.5) * fine)
    picture = (draws.colour() + draws.uniform(0, 0.25) * cloud).clamp_(0, 1)
    density = draws.uniform(0.1, 0.85) + draws.uniform(-0.2, 0.35).clamp_(min=0) * broad[:, 2:]
    density = density.clamp_(0, 0.88)
    return frames * (1 - density * draws.chance(0.7)) + density * picture
