"""Intervals and paired tests for sizes that have no upper bound, such as a shift of the actions.

`statistics.compare` needs a bound. These use Student's t, so each value should be a mean over an episode.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from vla_robust.metrics.seeds import seed_means, widened, widened_p
from vla_robust.metrics.statistics import ALPHA, Paired

NEGLIGIBLE = 1e-3
"""A smaller difference counts as none. Rounding alone can make one, and in the same direction each time."""


def size_interval(
    values: ArrayLike, episodes: ArrayLike | None = None, seeds: ArrayLike | None = None
) -> tuple[float, float, float]:
    """The mean and the ends of its interval, which are infinite for a single episode.

    Values that share one of `episodes` count as one. With training `seeds`, it is the recipe's interval.
    """
    sample = np.asarray(values, float)
    mean, low, high, _ = _student(sample, episodes)
    return mean, *(
        (low, high) if seeds is None else widened(mean, low, high, seed_means(sample, seeds), ALPHA)
    )


def compare_sizes(
    baseline: ArrayLike,
    candidate: ArrayLike,
    episodes: ArrayLike | None = None,
    seeds: ArrayLike | None = None,
) -> Paired:
    """One value of each for every pair. The rest is as for `size_interval`."""
    first, second = np.asarray(baseline, float), np.asarray(candidate, float)
    differences = np.where(abs(second - first) < NEGLIGIBLE, 0, second - first)
    mean, low, high, p = _student(differences, episodes)
    if seeds is not None:
        means = seed_means(differences, seeds)
        p, (low, high) = widened_p(mean, low, high, p, means, ALPHA), widened(mean, low, high, means, ALPHA)
    sides = (float(_by_episode(each, episodes).mean()) for each in (first, second))
    signs = _by_episode(differences, episodes)
    return Paired(
        len(signs),
        next(sides),
        next(sides),
        mean,
        low,
        high,
        int((signs > 0).sum()),
        int((signs < 0).sum()),
        p,
    )


def _by_episode(values: np.ndarray, episodes: ArrayLike | None) -> np.ndarray:
    return values if episodes is None else seed_means(values, episodes)


def _student(values: np.ndarray, episodes: ArrayLike | None) -> tuple[float, float, float, float]:
    """The mean, its interval, and the p-value of its being zero."""
    sample = _by_episode(values, episodes)
    mean, count = float(sample.mean()), len(sample)
    if count < 2:
        return mean, -math.inf, math.inf, 1.0
    if (error := float(sample.std(ddof=1)) / math.sqrt(count)) < 1e-12:  # Only the signs are evidence.
        return mean, mean, mean, 2.0 ** (1 - count) if mean else 1.0
    half = float(special.stdtrit(count - 1, 1 - ALPHA / 2)) * error
    return mean, mean - half, mean + half, 2 * float(special.stdtr(count - 1, -abs(mean) / error))
