"""Intervals and paired tests for sizes that have no upper bound, such as a shift of the actions.

`statistics.compare` needs a bound. These use Student's t, so each value should be a mean over an episode.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from vla_robust.metrics.statistics import ALPHA, Paired

NEGLIGIBLE = 1e-3
"""A smaller difference counts as none. Rounding alone can make one, and in the same direction each time."""


def size_interval(values: ArrayLike) -> tuple[float, float, float]:
    """The mean and the ends of its interval, which are infinite for a single value."""
    sample = np.asarray(values, float)
    mean, count = float(sample.mean()), len(sample)
    if count < 2:
        return mean, -math.inf, math.inf
    half = float(special.stdtrit(count - 1, 1 - ALPHA / 2) * sample.std(ddof=1)) / math.sqrt(count)
    return mean, mean - half, mean + half


def compare_sizes(baseline: ArrayLike, candidate: ArrayLike) -> Paired:
    """One value of each for every episode."""
    first, second = np.asarray(baseline, float), np.asarray(candidate, float)
    differences, count = np.where(abs(second - first) < NEGLIGIBLE, 0, second - first), len(first)
    mean, low, high = size_interval(differences)
    if count > 1 and (deviation := differences.std(ddof=1)) > 1e-12:
        p = 2 * float(special.stdtr(count - 1, -abs(mean) * math.sqrt(count) / deviation))
    else:  # With no variation to go by, only the signs are evidence.
        p = 2.0 ** (1 - count) if mean else 1.0
    higher, lower = int((differences > 0).sum()), int((differences < 0).sum())
    return Paired(count, float(first.mean()), float(second.mean()), mean, low, high, higher, lower, p)
