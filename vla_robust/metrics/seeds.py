"""From an interval for some checkpoints to one for the recipe that trained them, a seed each.

All seeds run on the same initial states, so a mean has two errors: which states were drawn, and which seeds.
The first has the interval that one checkpoint would get, and the second Student's over the seeds' means.
Their half-widths add in quadrature. Each keeps its own critical value, which is safe with two seeds, whose
spread says little.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special


def seed_means(values: np.ndarray, seeds: ArrayLike) -> np.ndarray:
    groups = np.unique(np.asarray(seeds), return_inverse=True)[1]
    return np.bincount(groups, values) / np.bincount(groups)


def widened(mean: float, low: float, high: float, means: np.ndarray, alpha: float) -> tuple[float, float]:
    """`low` and `high` are for the checkpoints at hand, and `means` has each one's."""
    if len(means) < 2:
        return -math.inf, math.inf
    between = _half_width(means, alpha)
    return mean - math.hypot(mean - low, between), mean + math.hypot(high - mean, between)


def widened_p(mean: float, low: float, high: float, p: float, means: np.ndarray, alpha: float) -> float:
    """The level at which the widened interval reaches zero. It is never below the checkpoints' own `p`."""
    if len(means) < 2 or p >= 1 or not mean:
        return 1.0
    within = (mean - low if mean > 0 else high - mean) / special.ndtri(alpha / 2)

    def excess(log_level: float) -> float:
        level = math.exp(log_level)
        return math.hypot(within * special.ndtri(level / 2), _half_width(means, level)) - abs(mean)

    least = math.log(max(p, 1e-12))
    return max(p, 1e-12) if excess(least) <= 0 else math.exp(optimize.brentq(excess, least, 0))


def seeds_needed(means: np.ndarray, difference: float, alpha: float, power: float = 0.8) -> int:
    """About how many seeds of this spread would show `difference`, if episodes were plentiful."""
    counts = np.arange(2, 1000)
    reach = special.stdtrit(counts - 1, 1 - alpha / 2) + special.stdtrit(counts - 1, power)
    enough = reach * means.std(ddof=1) / np.sqrt(counts) <= abs(difference)
    return int(counts[enough.argmax()] if enough.any() else counts[-1] + 1)


def _half_width(means: np.ndarray, alpha: float) -> float:
    return float(-special.stdtrit(len(means) - 1, alpha / 2) * means.std(ddof=1) / math.sqrt(len(means)))
