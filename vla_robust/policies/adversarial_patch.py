"""Optimises one patch against a policy, for all observations and all places in the frame."""

from collections.abc import Callable, Collection, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vla_robust.faults.attacks import patch_place, patch_side
from vla_robust.policies.base import Inputs, Policy
from vla_robust.policies.transfers import as_image

BATCH = 8


def harm(policy: Policy, attacked: Inputs, clean_chunks: Tensor, *rngs: np.random.Generator) -> Tensor:
    """What every attack raises: one draw of the policy's training loss toward its clean chunks.

    Give one generator, or one for each sample.
    """
    count = len(clean_chunks) // len(rngs)
    draws = np.concatenate([rng.random(count, np.float32) for rng in rngs])
    noise = torch.cat([policy.draw_noise(count, rng) for rng in rngs])
    time = policy.training_times(torch.from_numpy(draws))
    return policy.cached_loss(policy.encode(*attacked), clean_chunks, noise, time)


def paste(
    frames: Mapping[str, Tensor], patch: Tensor, names: Collection[str], rng: np.random.Generator
) -> dict[str, Tensor]:
    """The frames with `patch`, 3 × side × side in 0..1, at a random place in each sample of these cameras."""
    pasted = dict(frames)
    for name in sorted(names):
        pasted[name], size = frames[name].clone(), frames[name].shape[-2:]
        fitted = F.adaptive_avg_pool2d(patch.to(frames[name]), patch_side(size))
        for sample in range(len(pasted[name])):
            pasted[name][(sample, ..., *patch_place(size, rng))] = fitted
    return pasted


def optimise_patch(
    policy: Policy,
    draw: Callable[[int, np.random.Generator], Inputs],
    names: Collection[str],
    iterations: int,
    rate: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Signed ascent from random pixels, on batches of nominal inputs from `draw`. Gives uint8 RGB."""
    count = min(BATCH, policy.batch_size)
    side = patch_side(draw(1, rng)[0][min(names)].shape[-2:])
    patch = torch.from_numpy(rng.random((3, side, side), np.float32))
    for _ in range(iterations):
        frames, state, instructions = draw(count, rng)
        with torch.no_grad():
            clean = policy.sample(policy.encode(frames, state, instructions), policy.draw_noise(count, rng))
        with torch.enable_grad():
            patched = paste(frames, patch.requires_grad_(), names, rng)
            (slope,) = torch.autograd.grad(harm(policy, (patched, state, instructions), clean, rng), patch)
        patch = (patch.detach() + rate * slope.sign()).clamp(0, 1)
    return as_image(patch)
