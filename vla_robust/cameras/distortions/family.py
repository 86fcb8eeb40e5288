"""Chains of primitives. Each frame gets its own, and each primitive runs once for the whole batch."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from vla_robust.cameras.distortions import light, noise, occlusion, spatial
from vla_robust.cameras.distortions.draws import Draws

Primitive = Callable[[Tensor, Draws], Tensor]

REVERSIBLE: Mapping[Primitive, float] = {
    spatial.warp: 1.0,
    spatial.slip: 1.0,
    spatial.smear: 1.5,
    spatial.refilter: 1.5,
    light.recolour: 1.0,
    light.retone: 1.0,
    light.shade: 0.8,
    light.veil: 1.2,
    noise.grain: 1.0,
    noise.waves: 0.8,
    noise.relevel: 0.3,
    noise.subsample: 0.3,
    noise.requantise: 0.6,
    occlusion.speckle: 1.0,
}
"""Those that leave something of every part of the scene, and how often each is chosen."""
PRIMITIVES = {**REVERSIBLE, occlusion.cover: 1.0}
CHAINS = (0.55, 0.33, 0.12)
"""The chances of one, two and three primitives."""
LOCAL, PARTIAL = 0.18, 0.12
"""The chances that a chain acts on a region alone, and that a primitive acts on part of the colour alone."""


def distort(
    frames: Tensor, rng: np.random.Generator, primitives: Mapping[Primitive, float] = PRIMITIVES
) -> Tensor:
    """Randomly distorted copies of `frames`, which are B × 3 × height × width in 0..1, on any device.

    The same state of `rng` gives the same distortions on the same kind of device, whatever the frames show.
    """
    if not len(frames):
        return frames
    kinds, weights = list(primitives), np.array(list(primitives.values()))
    # The smallest of exponential draws, each over its weight, are a weighted sample without replacement.
    ranks = (rng.exponential(size=(len(frames), len(kinds))) / weights).argsort().argsort()
    chosen = ranks <= rng.choice(len(CHAINS), (len(frames), 1), p=CHAINS)
    with torch.autocast(frames.device.type, enabled=False):  # A grid in bf16 is off by whole pixels.
        clean, draws = frames.float(), Draws(frames, rng)
        distorted = clean.clone(memory_format=torch.contiguous_format)
        for kind in rng.permutation(len(kinds)):
            if (rows := draws.select(chosen[:, kind])) is not None:
                before = distorted[rows]
                distorted[rows] = _in_some_colours(before, kinds[kind](before, draws), draws).clamp_(0, 1)
        if (rows := draws.select(rng.random(len(frames)) < LOCAL)) is not None:
            distorted[rows] = torch.lerp(clean[rows], distorted[rows], _region(draws))
    return distorted.mul_(255).round_().div_(255).to(frames.dtype)


def _in_some_colours(before: Tensor, after: Tensor, draws: Draws) -> Tensor:
    """Mostly `after`. Now and then only its brightness, its hues, or one or two of its channels."""
    change, order, part = after - before, draws.normal(3), draws.uniform() / PARTIAL
    channels_only, hues_only, grey_only = part < 0.4, (part >= 0.4) & (part < 0.8), (part >= 0.8) & (part < 1)
    channels = torch.where(channels_only, order > order.mean(dim=1, keepdim=True), ~grey_only)
    return before + change * channels + change.mean(dim=1, keepdim=True) * (1.0 * grey_only - 1.0 * hues_only)


def _region(draws: Draws) -> Tensor:
    """About half of the frame: one side of a line, patches or bands, with an edge from hard to soft."""
    depth = torch.where(
        draws.chance(0.35), 4 * draws.axes(0.6)[0], draws.field(1.5, 8, banded=0.2, stepped=0.2)
    )
    return torch.sigmoid((depth + draws.uniform(-0.5, 0.7)) * draws.log_uniform(3, 30))
