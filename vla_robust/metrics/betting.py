"""A test and a confidence bound for a bounded mean that hold however often one looks, and whenever one stops.

To test "the mean is at most m", start with a wealth of 1 and stake a share λ of it on each value x:

    W(λ) = Π (1 + λ (x − m) / (m − floor)),    W = ∫ W(λ) (0.1 + 2.7 λ²) dλ over λ from 0 to 1.

If the mean is at most m no bet is favourable, so by Ville's inequality W ever reaches 1/α with a chance of
at most α. Each λ is constant, so W does not depend on the order of the values. The betting is
Waudby-Smith and Ramdas's (arXiv 2010.09686), and the mixture a universal portfolio. Its density is ours: a
few dozen trials can show only large differences, for which large stakes are best.
"""

import numpy as np
from scipy import optimize, special

_NODES, _WEIGHTS = special.roots_sh_legendre(48)
_WEIGHTS *= 0.1 + 2.7 * _NODES**2
"""Any weights that sum to 1 give a valid test. These give the integral exactly, up to 93 values."""


def log_wealth(returns: np.ndarray, repeats: np.ndarray | int = 1, running: bool = False) -> np.ndarray:
    """ln W, from (x − m) / (m − floor) along the last axis. With `running`, after each value."""
    growth = np.log1p(returns[..., None] * _NODES) * np.asarray(repeats)[..., None]
    growth = growth.cumsum(-2) if running else growth.sum(-2)
    most = growth.max(-1)
    return most + np.log(np.exp(growth - most[..., None]) @ _WEIGHTS)


class BettingMean:
    """As `BoundedMean`, but valid at every sample size at once."""

    def __init__(self, totals: np.ndarray, counts: np.ndarray, floor: float, largest: int) -> None:
        self._floor, self._largest, self._mean = floor, largest, float(totals.sum() / counts.sum())
        distinct, self._repeats = np.unique(totals + 1j * counts, return_counts=True)
        self._totals, self._counts = distinct.real, distinct.imag

    def p_value(self, mean: float) -> float:
        """For the null hypothesis that the true mean is at most `mean`."""
        return float(np.exp(-max(0.0, self._log_wealth(mean))))

    def lower_bound(self, alpha: float) -> float:
        """The chance that it is ever above the true mean is at most `alpha`."""

        def excess(mean: float) -> float:
            return self._log_wealth(mean) + np.log(alpha)

        least = self._floor + 1e-9
        if self._mean <= least or excess(least) <= 0:
            return self._floor
        return optimize.brentq(excess, least, self._mean, xtol=1e-8)

    def _log_wealth(self, mean: float) -> float:
        returns = (self._totals - mean * self._counts) / ((mean - self._floor) * self._largest)
        return float(log_wealth(returns.clip(min=-1), self._repeats))
