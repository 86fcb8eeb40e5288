"""Paired intervals and tests between two variants. Intervals are 95%, and tests two-sided."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special, stats

from vla_robust.errors import InputError
from vla_robust.metrics.betting import BettingMean
from vla_robust.metrics.bounded_mean import BoundedMean
from vla_robust.metrics.seeds import seed_means, widened, widened_p

ALPHA = 0.05
_ROUND_OFF = 1e-12
_MEANS: dict[bool, type[BoundedMean | BettingMean]] = {False: BoundedMean, True: BettingMean}


@dataclass(frozen=True)
class Paired:
    """Candidate minus baseline, over the pairs in which both were measured."""

    pairs: int
    baseline: float
    candidate: float
    difference: float
    low: float
    high: float
    higher: int
    """How many pairs the candidate is higher in."""
    lower: int
    p: float


def wilson(successes: int, episodes: int) -> tuple[float, float]:
    interval = stats.binomtest(successes, episodes).proportion_ci(1 - ALPHA, method="wilson")
    return float(interval.low), float(interval.high)


def rate_interval(successes: int, episodes: int, anytime: bool = False) -> tuple[float, float]:
    """Wilson's, or with `anytime` one that holds wherever a run is stopped."""
    if not anytime:
        return wilson(successes, episodes)
    return mean_interval(1.0 * (np.arange(episodes) < successes), (0, 1), np.arange(episodes), anytime=True)


def mean_interval(
    values: np.ndarray,
    bounds: tuple[float, float],
    states: np.ndarray,
    seeds: ArrayLike | None = None,
    anytime: bool = False,
) -> tuple[float, float]:
    """For the mean of bounded values. `states` are numbered from 0, and the rest is as for `compare`."""
    totals, counts, kind = np.bincount(states, values), np.bincount(states), _MEANS[anytime]
    largest = int(counts.max())
    low = kind(totals, counts, bounds[0], largest).lower_bound(ALPHA / 2)
    high = -kind(-totals, counts, -bounds[1], largest).lower_bound(ALPHA / 2)
    if seeds is not None and len(means := seed_means(values, seeds)) > 1:
        low, high = widened(float(values.mean()), low, high, means, ALPHA)
    return float(max(low, bounds[0])), float(min(high, bounds[1]))


def compare(
    baseline: ArrayLike,
    candidate: ArrayLike,
    states: ArrayLike | None = None,
    *,
    bounds: tuple[float, float] = (0.0, 1.0),
    alpha: float = ALPHA,
    seeds: ArrayLike | None = None,
    anytime: bool = False,
) -> Paired | None:
    """The paired difference in means, or None if no pair has both values.

    The test and the interval are Gaffke's. For yes-or-no outcomes with no shared state, that test is
    McNemar's exact one, and the interval is Tango's.

    Args:
        baseline, candidate: one value per pair; None or NaN where it was not measured.
        states: each pair's initial state. Pairs that share one, as when faults are pooled, are not
            independent, so they form one cluster. By default none is shared.
        bounds: the measure's range, as known before any episode ran. If a value lies outside them,
            future episodes are unbounded too: the interval is then infinite, and p is 1.
        alpha: the chance that the interval misses.
        seeds: each pair's training seed. With several, the result is about their recipe.
        anytime: use the betting test and interval, which hold wherever the run was stopped.
    """
    first, second = np.asarray(baseline, float), np.asarray(candidate, float)
    states = np.arange(first.size) if states is None else np.asarray(states)
    if not first.shape == second.shape == states.shape == (first.size,):
        raise InputError(
            f"Pairs need three flat lists of one length, not {first.shape}, {second.shape}, {states.shape}."
        )
    both = ~np.isnan(first + second)
    if not both.any():
        return None
    values = np.stack([first[both], second[both]])
    differences = values[1] - values[0]
    differences[abs(differences) < _ROUND_OFF] = 0
    higher, lower = int((differences > 0).sum()), int((differences < 0).sum())
    _, groups, planned = np.unique(states, return_inverse=True, return_counts=True)
    reach = bounds[1] - bounds[0]
    if not (bounds[0] - _ROUND_OFF <= values.min() and values.max() <= bounds[1] + _ROUND_OFF < math.inf):
        low, high, tail = -math.inf, math.inf, 1.0
    elif not anytime and planned.max() == 1 and reach == 1 and np.isin(values, bounds).all():
        low, high = _tango(higher, lower, len(differences), alpha)
        tail = special.bdtr(min(higher, lower), higher + lower, 0.5)
    else:
        totals, counts = np.bincount(groups[both], differences), np.bincount(groups[both])
        # The largest cluster is the planned one: an unseen state may have all of its pairs measured.
        up, down = (_MEANS[anytime](sign * totals, counts, -reach, planned.max()) for sign in (1, -1))
        low, high = up.lower_bound(alpha / 2), -down.lower_bound(alpha / 2)
        tail = min(up.p_value(0), down.p_value(0))
    mean, p = float(differences.mean()), min(1.0, 2 * float(tail))
    if seeds is not None and len(np.unique(np.asarray(seeds))) > 1 and math.isfinite(low):
        means = seed_means(differences, np.asarray(seeds)[both])
        p = widened_p(mean, low, high, p, means, alpha)
        low, high = np.clip(widened(mean, low, high, means, alpha), -reach, reach).tolist()
    return Paired(
        pairs=len(differences),
        baseline=float(values[0].mean()),
        candidate=float(values[1].mean()),
        difference=mean,
        low=low,
        high=high,
        higher=higher,
        lower=lower,
        p=p,
    )


def states_needed(difference: float, spread: float, alpha: float = ALPHA, power: float = 0.8) -> int:
    """About how many initial states show `difference`, if `spread` is the deviation of one state's.

    The normal approximation, plus the cost of leaving room for an unseen worst case.
    """
    size, normal = abs(difference), special.ndtri(1 - alpha / 2) + special.ndtri(power)
    return math.ceil(max((normal * spread / size) ** 2 + 2 / size, math.log(2 / alpha) / math.log1p(size)))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted p-values: rejecting those up to α keeps the family-wise error rate at most α."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


def verdicts(family: Sequence[Paired], higher_is_better: Sequence[bool | None]) -> list[tuple[float, str]]:
    """The Holm-adjusted p-value of each comparison, with "better", "worse" or "unclear".

    Where neither direction is better (None), a clear difference is "larger" or "smaller".
    A difference is clear only if its interval excludes zero too.
    """
    words = {True: ("worse", "better"), False: ("better", "worse"), None: ("smaller", "larger")}
    adjusted = holm([paired.p for paired in family])
    return [
        (
            p,
            words[direction][paired.difference > 0]
            if p <= ALPHA and paired.low * paired.high > 0
            else "unclear",
        )
        for p, paired, direction in zip(adjusted, family, higher_is_better, strict=True)
    ]


def recovered_fraction(clean: float, faulted: float, defended: float) -> float | None:
    """How much of the baseline's loss to a fault a defence recovers. None if it lost nothing."""
    return (defended - faulted) / (clean - faulted) if clean > faulted else None


def _tango(higher: int, lower: int, pairs: int, alpha: float) -> tuple[float, float]:
    """Tango's (1998) score interval for a difference of paired proportions: Wilson's idea, for pairs."""
    z = float(special.ndtri(1 - alpha / 2))

    def excess(delta: float, up: int, down: int) -> float:
        linear = (2 * pairs - up + down) * delta - up - down
        root = math.sqrt(max(0.0, linear**2 + 8 * pairs * down * delta * (1 - delta)))
        variance = pairs * ((root - linear) / (2 * pairs) + delta * (1 - delta))
        return up - down - pairs * delta - z * math.sqrt(max(0.0, variance))

    def bound(up: int, down: int) -> float:
        if down == pairs:
            return -1.0
        return optimize.brentq(excess, -1, (up - down) / pairs - 1e-9, args=(up, down))

    return bound(higher, lower), -bound(lower, higher)
