"""Finds the warp from a view to a frame, and accepts it only on clear evidence."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain

import cv2
import numpy as np

from vla_robust.cameras.alignment.candidates import by_features, by_search
from vla_robust.cameras.alignment.texture import AGREE, Texture, correlation
from vla_robust.cameras.alignment.view import View
from vla_robust.cameras.alignment.warps import (
    IDENTITY,
    carry,
    corners,
    distance,
    in_view,
    is_plausible,
    to_pixels,
    warp_back,
)

MOST_POINTS, ITERATIONS = 2500, 20
_SURE = ((0.35, 0.006), (0.55, 0.02))
"""Pairs of the least support and the most doubt. Less texture must agree more completely."""
_LEAST_GAIN, _APART, _RIVAL = 0.08, 0.05, 0.85
_NOISE = 3.0
"""Of `detail`, inflated because neighbouring pixels and channels are far from independent."""
_PRIOR = np.diag(1 / np.array([0.5, 0.5, 0.3, 0.3, 0.1, 0.1, 0.1, 0.1]) ** 2)
"""The precision of a guess in shift, zoom, roll, stretch, shear and perspective."""


@dataclass(frozen=True)
class Fit:
    """Attributes:
    agreeing: the pixels of the view that the frame shows where the warp says.
    support: their share of the evidence that is still in sight, in the direction that has least.
    score: all the evidence, weighted by how closely it agrees.
    doubt: the warp's standard error in the middle of the view, as a share of the longer side.
    """

    warp: np.ndarray
    agreeing: np.ndarray
    support: float
    score: float
    doubt: float

    @property
    def is_sure(self) -> bool:
        return any(self.support >= support and self.doubt <= doubt for support, doubt in _SURE)


def measure(view: View, seen: Texture) -> Fit | None:
    """The warp, if the frame bears out one alone. If as much of the view has stayed in place as a third of
    what has moved, the move is an object's, and the camera's warp is the identity."""
    found: list[Fit] = []
    for guess in chain([IDENTITY], by_features(view, seen), by_search(view, seen)):
        known = any(distance(guess, view.shape, each.warp) < 0.005 for each in found)
        if not known and (fit := refine(view, seen, guess)):
            found.append(fit)
    best = max(found, key=lambda fit: fit.score, default=None)
    if not best or not best.is_sure:
        return None
    unmoved = view.agrees(seen)
    gained, lost = (view.shares(each).mean() for each in (best.agreeing & ~unmoved, unmoved & ~best.agreeing))
    if gained < _LEAST_GAIN + 3 * lost and distance(best.warp, view.shape) > 0.005:
        return replace(best, warp=IDENTITY) if view.shares(unmoved).min() > _LEAST_GAIN else None
    # A pattern that repeats, such as tiles, fits in several places.
    rivals = (each for each in found if distance(each.warp, view.shape, best.warp) > _APART)
    return None if any(each.score > _RIVAL * best.score for each in rivals) else best


@lru_cache(maxsize=32)
def is_textured(view: View) -> bool:
    """Whether what stays in the view is enough to fix a whole warp."""
    return bool((fit := refine(view, view)) and fit.is_sure)


def refine(view: View, seen: Texture, guess: np.ndarray = IDENTITY) -> Fit | None:
    """Inverse compositional Lucas-Kanade on the frames' detail, over the regions that correlate.

    OpenCV's ECC does the same over all pixels, so a moved object pulls it away, and a bare table leaves it
    singular. Here the guess holds whatever the frames leave open.
    """
    shape, strength = view.shape, view.evidence.sum(axis=0).ravel()
    chosen = np.argsort(-strength)[: min(MOST_POINTS, int((strength > 0.01).sum()))]
    points = carry(np.linalg.inv(to_pixels(shape)), np.stack(np.divmod(chosen, shape[1])[::-1], axis=1))
    slopes = view.slopes.reshape(2, -1, 3)[:, chosen].transpose(1, 2, 0) * max(shape[:2]) / 2
    jacobian = (slopes @ _motions(points)).reshape(-1, 8).astype(np.float32)
    warp, total, precision = guess, np.zeros(8), _PRIOR
    for iteration in range(ITERATIONS):
        if not is_plausible(warp, shape):
            return None
        if iteration in (0, 4):  # A warp changes the detail's scale, so it is computed from a warped frame.
            base, detail = warp, seen.seen_through(warp).detail
        shown = warp_back(detail, np.linalg.inv(base) @ warp)
        trust = _trust(correlation(view.detail, shown), min(0.1 * iteration, 0.8))
        weights = (trust * view.weights * _inside(warp, shape)).ravel()[chosen].repeat(3) / _NOISE**2
        errors = (shown - view.detail).reshape(-1, 3)[chosen].ravel()
        precision = (jacobian.T * weights) @ jacobian + _PRIOR
        step = 1.5 * np.linalg.solve(precision, jacobian.T @ (weights * errors) - _PRIOR @ total)
        warp, total = warp @ np.linalg.inv(_as_warp(step)), total + step
        warp = warp / warp[2, 2]
        if iteration > 8 and np.abs(step).max() < 3e-4:
            break
    if not is_plausible(warp, shape):
        return None
    inside, motions = _inside(warp, shape), _motions(corners(shape) / 2)
    alike = correlation(view.detail, seen.seen_through(warp).detail) * inside
    support = (view.shares(alike > AGREE) / np.maximum(view.shares(inside), 0.25)).min()
    score = view.shares(_trust(alike, AGREE)).mean()
    variance = np.einsum("pai,ij,paj->p", motions, np.linalg.inv(precision), motions).mean()
    return Fit(warp, alike > AGREE, float(support), float(score), float(np.sqrt(variance) / 2))


def _trust(correlations: np.ndarray, least: float) -> np.ndarray:
    return ((correlations - least) / (1 - least)).clip(0, 1) ** 2


def _inside(warp: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.erode(in_view(warp, shape), np.ones((3, 3), np.uint8))


def _as_warp(step: np.ndarray) -> np.ndarray:
    x, y, zoom, roll, stretch, shear, *lean = step
    return np.array(
        [[1 + zoom + stretch, shear - roll, x], [shear + roll, 1 + zoom - stretch, y], [*lean, 1]]
    )


def _motions(points: np.ndarray) -> np.ndarray:
    """How each of the eight entries of `_as_warp` moves each point: N × 2 × 8."""
    x, y = points.T
    one, zero = np.ones_like(x), np.zeros_like(x)
    across, down = [one, zero, x, -y, x, y, -x * x, -x * y], [zero, one, y, x, -y, x, -x * y, -y * y]
    return np.array([across, down]).transpose(2, 0, 1)
