"""Distortions that replace pixels."""

import torch
from torch import Tensor

from vla_robust.cameras.distortions.draws import Draws

SHAPES, BRANCHES = 3, 4


def speckle(frames: Tensor, draws: Draws) -> Tensor:
    """Many small spots, cells or lines all over the frame. What is around them says what they hide."""
    cells = draws.field(16, draws.side, 3, banded=0.35, stepped=0.55, repeated=0.12)
    cells = torch.where(draws.chance(0.25), draws.white(), cells)
    varied = draws.tinted(cells.roll(1, dims=1)) * draws.uniform(-1, 1).clamp_(min=0)
    lost = cells[:, :1] > draws.uniform(0.4, 1.5)
    return torch.where(lost, (draws.colour() + varied).clamp_(0, 1), frames)


def cover(frames: Tensor, draws: Draws) -> Tensor:
    """Up to three opaque things, from a crumb to half of the frame, which may touch and be of one stuff.

    They are plain, shaded or textured, or are cut from another place in another frame.
    """
    elsewhere = draws.resample(frames.roll(1, dims=0), 0.3 * draws.normal(), 0.3 * draws.normal())
    pattern = draws.tinted(draws.field(2, draws.side / 2, 3)) * draws.uniform(-0.1, 0.15).clamp_(min=0)
    is_cut, is_one_body = draws.chance(0.25), draws.chance(0.4)
    colour, size, (x, y) = draws.colour(), draws.log_uniform(0.025, 0.35), _anywhere(draws)
    rough = draws.field(3, 12) * draws.uniform(-0.15, 0.2).clamp_(min=0)
    for shape in range(SHAPES):
        angle, stretch = draws.uniform(0, torch.pi) * draws.chance(0.8), draws.log_uniform(1, 5).sqrt()
        right, down = (draws.x - x) / size, (draws.y - y) / size
        along = (right * angle.cos() + down * angle.sin()).abs() / stretch
        across = (down * angle.cos() - right * angle.sin()).abs() * stretch
        radius = torch.where(draws.chance(0.4), torch.maximum(along, across), torch.hypot(along, across))
        sharpness = size * draws.side * draws.log_uniform(0.4, 3)
        inside = ((1 + rough - radius) * sharpness + 0.5).clamp_(0, 1) * draws.chance(0.6 if shape else 1)
        frames = torch.lerp(frames, torch.where(is_cut, elsewhere, (colour + pattern).clamp_(0, 1)), inside)
        other_x, other_y = _anywhere(draws)
        x = torch.where(is_one_body, x + size * draws.normal(), other_x)
        y = torch.where(is_one_body, y + size * draws.normal(), other_y)
        size = torch.where(is_one_body, 0.7 * size, draws.log_uniform(0.025, 0.15))
        colour = torch.where(is_one_body, colour, draws.colour())
    return frames


def limb(frames: Tensor, draws: Draws) -> Tensor:
    """A rounded, opaque body with thinner branches, often in the scene's own hue, where it is hard to see."""
    (x, y), heading, radius = _anywhere(draws), draws.uniform(0, 2 * torch.pi), draws.log_uniform(0.025, 0.22)
    right, down, branched = draws.x - 0.7 * x, draws.y - 0.7 * y, draws.chance(0.6)
    depth = _capsule(right, down, heading, draws.uniform(-0.6, 1.5).clamp_(min=0), radius)
    for _ in range(BRANCHES):
        angle, length = heading + torch.pi + 0.7 * draws.normal(), radius * draws.uniform(1, 3.5) * branched
        depth = torch.maximum(depth, _capsule(right, down, angle, length, radius * draws.uniform(0.2, 0.6)))
    alike = frames.mean(dim=(2, 3), keepdim=True) * draws.log_uniform(0.4, 1.7) + 0.05 * draws.normal(3)
    rim = (1 - depth / (radius * draws.uniform(0.3, 1))).clamp_(0, 1) * draws.uniform(-0.15, 0.45).clamp_(
        min=0
    )
    colour = torch.where(draws.chance(0.65), alike, draws.colour()) * (1 - rim) + 0.02 * draws.field(3, 24)
    inside = (depth * draws.side * draws.log_uniform(0.3, 2) + 0.5).clamp_(0, 1)
    return torch.lerp(frames, colour.clamp_(0, 1), inside)


def _capsule(right: Tensor, down: Tensor, angle: Tensor, length: Tensor, radius: Tensor) -> Tensor:
    """How deep each pixel lies within `radius` of a segment from the origin."""
    along = torch.minimum((right * angle.cos() + down * angle.sin()).clamp_(min=0), length)
    return radius - torch.hypot(right - along * angle.cos(), down - along * angle.sin())


def _anywhere(draws: Draws) -> tuple[Tensor, Tensor]:
    right, down = draws.width / draws.side / 2, draws.height / draws.side / 2
    return draws.uniform(-right, right), draws.uniform(-down, down)
