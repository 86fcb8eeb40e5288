"""What the restorer learns from: pairs of a scene and a faulty view of it.

Things are put into the scene *before* it is distorted, and stay in the target. So the restorer is penalised
for removing whatever it does not know, and is never rewarded for filling in what something opaque hides.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from vla_robust.cameras.distortions.draws import Draws
from vla_robust.cameras.distortions.family import REVERSIBLE, distort
from vla_robust.cameras.distortions.occlusion import cover, limb

CLEAN, WITH_THINGS, MOVED, LIVE = 0.15, 0.33, 0.12, 0.25
"""The shares of the scenes that stay undistorted, get each kind of thing, are seen from elsewhere, and
get a live camera's slight noise and drift, which is no fault."""
THINGS_WEIGHT, CONTRAST_WEIGHT = 4.0, 12.0


class Lesson(NamedTuple):
    seen: Tensor
    scene: Tensor
    bare: Tensor
    """The scene without the things."""
    weights: Tensor
    """How much each pixel counts: more on the things, and on whatever small stands out."""


def make_lesson(frames: Tensor, rng: np.random.Generator) -> Lesson:
    """From clean frames, B × 3 × height × width in 0..1."""
    draws, scene = Draws(frames, rng), frames.clone()
    if (rows := draws.select(rng.random(len(frames)) < MOVED)) is not None:
        scene[rows] = _moved(scene[rows], draws)
    if (rows := draws.select(rng.random(len(frames)) < LIVE)) is not None:
        scene[rows] = _live(scene[rows], draws)
    bare = scene.clone()
    for add in (cover, limb):
        if (rows := draws.select(rng.random(len(frames)) < WITH_THINGS)) is not None:
            scene[rows] = add(scene[rows], draws)
    things = ((scene - bare).abs().amax(dim=1, keepdim=True) * 10).clamp_(max=1)
    scene, bare = (each.mul_(255).round_().div_(255) for each in (scene, bare))
    seen = scene.clone()
    if (rows := draws.select(rng.random(len(frames)) >= CLEAN)) is not None:
        seen[rows] = distort(scene[rows], rng, REVERSIBLE)
    return Lesson(seen, scene, bare, 1 + THINGS_WEIGHT * things + CONTRAST_WEIGHT * _standing_out(scene))


def _moved(frames: Tensor, draws: Draws) -> Tensor:
    right, down, zoom, turn = (draws.normal(4) * draws.uniform(0, 0.08)).split(1, dim=1)
    return draws.resample(
        frames, right + zoom * draws.x - turn * draws.y, down + zoom * draws.y + turn * draws.x
    )


def _live(frames: Tensor, draws: Draws) -> Tensor:
    gain = 1 + 0.025 * draws.normal() + 0.008 * draws.normal(3)
    return (frames * gain + draws.white() * draws.uniform(-1 / 255, 2 / 255).clamp_(min=0)).clamp_(0, 1)


def _standing_out(frames: Tensor) -> Tensor:
    """How far each pixel's hue is from that of its surroundings. A task's objects are small and coloured."""
    chroma = frames - frames.mean(dim=1, keepdim=True)
    cells = F.avg_pool2d(chroma, max(1, min(frames.shape[2:]) // 6), ceil_mode=True)
    return (chroma - F.interpolate(cells, frames.shape[2:], mode="bilinear")).abs().amax(dim=1, keepdim=True)
