"""First guesses at the warp from a view to a frame. `fit` refines them, and none is trusted before that."""

from collections.abc import Iterator
from itertools import product

import cv2
import numpy as np

from vla_robust.cameras.alignment.texture import Texture, blurred
from vla_robust.cameras.alignment.view import View
from vla_robust.cameras.alignment.warps import carry, centred, shrunk, to_pixels, warp_back

SEARCH_SIDE = 48
ROLLS, ZOOMS = np.radians([0, -5, 5, -10, 10]), (1.0, 0.9, 1.1)
_FEWEST_MATCHES, _RATIO, _MOST_MISFIT = 6, 0.85, 0.02


def by_features(view: View, seen: Texture) -> Iterator[np.ndarray]:
    """SIFT matches, for any move of a textured scene. A second guess is made from what the first left."""
    (points, descriptors), (found, found_descriptors) = view.keypoints, seen.keypoints
    rows, columns = carry(to_pixels(view.shape), points).round().astype(int).T[::-1]
    stays = view.weights[rows.clip(0, view.shape[0] - 1), columns.clip(0, view.shape[1] - 1)] > 0.1
    if min(stays.sum(), len(found)) < _FEWEST_MATCHES:
        return
    pairs = cv2.BFMatcher().knnMatch(descriptors[stays], found_descriptors, k=2)
    good = [best for best, second in pairs if best.distance < _RATIO * second.distance]
    before, after = points[stays][[each.queryIdx for each in good]], found[[each.trainIdx for each in good]]
    for _ in range(2):
        if len(before) < _FEWEST_MATCHES:
            return
        warp, inliers = cv2.findHomography(before, after, cv2.RANSAC, _MOST_MISFIT)
        if warp is None or inliers.sum() < _FEWEST_MATCHES:
            return
        yield warp
        before, after = before[inliers.ravel() == 0], after[inliers.ravel() == 0]


def by_search(view: View, seen: Texture, count: int = 3) -> Iterator[np.ndarray]:
    """The best of all shifts, with some rolls and zooms. It needs no corners, so it suits a bare table."""
    pattern = _coarse(view, view.weights)
    frame, reach = _coarse(seen), round(0.4 * max(pattern.shape))
    padded = cv2.copyMakeBorder(frame, *[reach] * 4, cv2.BORDER_CONSTANT)
    turns = [_similarity(roll, zoom) for roll, zoom in product(ROLLS, ZOOMS)]
    turned = (warp_back(pattern, np.linalg.inv(turn)) for turn in turns)
    scores = np.stack(
        [cv2.matchTemplate(padded, each, cv2.TM_CCORR) / (np.linalg.norm(each) + 1e-6) for each in turned]
    )
    for _ in range(count):
        turn, row, column = np.unravel_index(scores.argmax(), scores.shape)
        shift = np.array([[1, 0, column - reach], [0, 1, row - reach], [0, 0, 1]])
        yield centred(shift, pattern.shape) @ turns[turn]
        scores[:, max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3] = -np.inf


def _coarse(texture: Texture, weights: np.ndarray | None = None) -> np.ndarray:
    detail = Texture(shrunk(texture.small, SEARCH_SIDE)).detail
    return detail if weights is None else detail * shrunk(blurred(weights, 1), SEARCH_SIDE)[..., None]


def _similarity(roll: float, zoom: float) -> np.ndarray:
    cos, sin = zoom * np.cos(roll), zoom * np.sin(roll)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
