"""When a paired comparison has had enough trials, and what a planned number of them can show."""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

from vla_robust.metrics.betting import BettingMean, log_wealth
from vla_robust.metrics.statistics import ALPHA

BETTER, WORSE, SAME, GO_ON = "better", "worse", "no difference", "go on"
POWER = 0.8


class Advice(NamedTuple):
    verdict: str
    difference: float | None
    low: float
    high: float


def advise(differences: np.ndarray, margin: float, alpha: float = ALPHA) -> Advice:
    """From independent paired differences in [−1, 1]. It may be asked after each one.

    Every verdict is read off one confidence sequence, so the chance of ever getting a false one, of any
    kind, is at most `alpha`. `SAME` says that the difference is smaller than `margin`.
    """
    if not len(differences):
        return Advice(GO_ON, None, -1.0, 1.0)
    up, down = (BettingMean(sign * differences, np.ones(len(differences)), -1, 1) for sign in (1, -1))
    low, high = up.lower_bound(alpha / 2), -down.lower_bound(alpha / 2)
    verdict = BETTER if low > 0 else WORSE if high < 0 else SAME if max(-low, high) < margin else GO_ON
    return Advice(verdict, float(differences.mean()), low, high)


def detectable(pairs: int, alpha: float = ALPHA, anytime: bool = False) -> float | None:
    """The least difference in success, in whole points around 50%, that `pairs` show with `POWER`.

    It assumes that a pair's outcomes are independent. None if not even 0% against 100% would show.
    """
    unequal = np.arange(pairs + 1)

    def is_clear(won: np.ndarray) -> np.ndarray:
        lost = (unequal - won).clip(min=0)
        if anytime:
            return log_wealth(np.array([1.0, -1.0]), np.stack([won, lost], -1)) >= np.log(2 / alpha)
        return special.bdtr(lost, unequal, 0.5) <= alpha / 2

    # For each count of pairs that differ, the most wins that are not yet enough.
    short = np.zeros_like(unequal)
    for bit in reversed(range(pairs.bit_length())):
        tried = np.minimum(short + 2**bit, unequal)
        short = np.where(is_clear(tried), short, tried)
    for points in range(1, 101):
        wins, losses = (0.5 + points / 200) ** 2, (0.5 - points / 200) ** 2
        chances = stats.binom.pmf(unequal, pairs, wins + losses)
        if chances @ stats.binom.sf(short, unequal, wins / (wins + losses)) >= POWER:
            return points / 100
    return None
