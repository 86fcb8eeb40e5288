"""Two figures of a curve of success against severity. The curve is straight between the severities run."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import optimize

Interval = Callable[[np.ndarray, tuple[float, float]], tuple[float, float]]
"""For the mean of one value for each episode, given their bounds."""


class HalfPoint(NamedTuple):
    """None stands for a severity outside the sweep: below it for `low`, and above it for `high`."""

    place: str
    """Where the estimate is: "within", "below" or "above" the sweep."""
    severity: float | None
    low: float | None
    high: float | None


def area(severities: np.ndarray, success: np.ndarray, interval: Interval) -> tuple[float, float, float]:
    """The area under the curve as a share of the most, with its interval.

    `success` is episodes × severities.
    """
    areas = np.trapezoid(success, severities) / (severities[-1] - severities[0])
    return float(areas.mean()), *interval(areas.clip(0, 1), (0, 1))


def half_point(
    severities: np.ndarray, success: np.ndarray, clean: np.ndarray, interval: Interval
) -> HalfPoint:
    """The first severity at which success is half of `clean`.

    The interval spans the severities at which the paired excess over that half may be zero.
    """
    excess = success - clean[:, None] / 2

    def at(severity: float) -> np.ndarray:
        return excess @ [np.interp(severity, severities, unit) for unit in np.eye(len(severities))]

    @cache
    def bounds(severity: float) -> tuple[float, float]:
        return interval(at(severity).clip(-0.5, 1), (-0.5, 1))

    def crossing(curve: Callable[[float], float], knots: np.ndarray) -> float:
        """Where `curve` first falls to zero, going along `knots`. Infinite if that is outside them."""
        place = next((place for place, knot in enumerate(knots) if curve(knot) <= 1e-12), None)
        outward = np.copysign(np.inf, knots[-1] - knots[0])
        if place is None or place == 0:
            return outward if place is None else knots[0] if curve(knots[0]) >= -1e-12 else -outward
        return optimize.brentq(lambda each: curve(each) - 1e-12, knots[place - 1], knots[place], xtol=1e-4)

    first, last = map(float, severities[[0, -1]])
    estimate = crossing(lambda severity: at(severity).mean(), severities)
    low = crossing(lambda severity: bounds(severity)[0], severities)
    high = crossing(lambda severity: -bounds(severity)[1], severities[::-1])
    return HalfPoint(
        "below" if estimate < first else "above" if estimate > last else "within",
        float(estimate) if np.isfinite(estimate) else None,
        None if low < first else float(min(low, last)),
        None if high > last else float(max(high, first)),
    )
