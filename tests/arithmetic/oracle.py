"""DART's rule as it is written down, in float64, and weights to try it on."""

import numpy as np
import torch


def plain_rule(source, target, filtering=True, scaling=True, truncate=None):
    """The domain vector and γ of two out × in updates, from two thin SVDs."""
    source, target = (np.asarray(update, dtype=np.float64) for update in (source, target))
    source_directions = np.linalg.svd(source, full_matrices=False)[0][:, :truncate]
    directions, values, _ = np.linalg.svd(target, full_matrices=False)
    directions, shares = directions[:, :truncate], np.cumsum(values**2) / ((values**2).sum() + 1e-6)
    rank = next((index + 1 for index, share in enumerate(shares) if share >= 0.9975), len(values))
    gamma = np.linalg.norm(directions[:, :rank].T @ source) / (np.linalg.norm(source) + 1e-6)
    energies, running = ((directions.T @ source_directions) ** 2).sum(axis=0), 0.0
    for threshold in sorted(energies, reverse=True):
        running += threshold
        if running >= gamma * energies.sum():
            break
    kept = source_directions[:, energies >= threshold - 1e-4]
    vector = target - (kept @ (kept.T @ source) if filtering else source)
    return torch.tensor(gamma * vector if scaling else vector, dtype=torch.float32), gamma


def updates(rows, columns, seed=0):
    """A source and a target update with decaying spectra, which share a task."""
    generator, count = torch.Generator().manual_seed(seed), min(rows, columns)

    def draw():
        left = torch.randn(rows, count, generator=generator) / torch.arange(1, count + 1)
        return 0.01 * left @ torch.randn(count, columns, generator=generator)

    task = draw()
    return task + 0.5 * draw(), task + 0.5 * draw()


def error(found, expected):
    return float((found - expected).norm() / expected.norm())
