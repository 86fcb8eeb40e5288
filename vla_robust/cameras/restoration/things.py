"""Tells a thing in front of the camera from a fault, so that Anchor does not paint over it."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.fft import dctn, idctn

from vla_robust.cameras.restoration.distortion import white_noise

CELLS, INTACT = 8, 0.12
"""A frame is partly intact if this share of the detailed cells of a grid is."""
SAME_COLOUR, SAME_DETAIL, LEAST_DETAIL = 8.0, 0.8, 5.0
"""In grey levels, as a ratio, and in grey levels a pixel."""
FAINT = 0.3
"""A cell is hidden if its detail is this much weaker than that of the better cells."""
EDGE, SKIRT = 3.0, 1.8
"""An edge has a gradient of this many times the frame's median, and extends while it has the second."""
LEAST_SLOPE = 0.25
"""Added to that median, so that rounding makes no edge in a plain frame."""
RAMP = 1 / 8
"""A slope that is steady over this fraction of the frame's height is haze."""
NOISE_PER_PIXEL = 6.0
"""Gradients are judged after a blur of one pixel for this many grey levels of noise, up to two pixels."""

_OPPONENTS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]], np.float32) / np.sqrt([[3], [2], [6]], dtype="f")


def partly_intact(frame: np.ndarray, references: Sequence[np.ndarray]) -> bool:
    """Whether some of the scene's detail looks as it does in a clean frame, in colour and in sharpness.

    A fault of the camera changes the whole picture. What changes only a part of it may well be a thing.
    """
    colours, detail = _cells(frame)
    intact, detailed = np.zeros((2, CELLS, CELLS), bool)
    for clean_colours, clean_detail in map(_cells, references):
        alike = np.abs(colours - clean_colours).max(axis=2) < SAME_COLOUR
        as_sharp = (detail > SAME_DETAIL * clean_detail) & (clean_detail > SAME_DETAIL * detail)
        detailed |= clean_detail > LEAST_DETAIL
        intact |= alike & as_sharp & (clean_detail > LEAST_DETAIL)
    return bool(intact.sum() > INTACT * detailed.sum())


def hidden_share(frame: np.ndarray, expected: np.ndarray) -> float:
    """The share of the `expected` picture's detailed cells in which the frame shows little of that detail."""
    seen, wanted = (_band(each) for each in (frame, expected))
    both, energy = (_by_cell((each * wanted).sum(axis=2)) for each in (seen, wanted))
    weights, slopes = np.sqrt(energy), both / (energy + 1e-6)
    usual = np.quantile(slopes, 0.8, weights=weights + 1e-9, method="inverted_cdf")
    return float(np.average(slopes < FAINT * usual, weights=weights + 1e-9))


def _band(frame: np.ndarray) -> np.ndarray:
    """Finer than haze, and coarser than noise."""
    frame = np.ascontiguousarray(frame, np.float32)
    fine, coarse = (cv2.GaussianBlur(frame, (0, 0), share * len(frame)) for share in (1 / 48, 1 / 16))
    return fine - coarse


def _by_cell(values: np.ndarray) -> np.ndarray:
    return cv2.resize(values, (CELLS, CELLS), interpolation=cv2.INTER_AREA)


def _cells(frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's mean colour and root mean square gradient."""
    frame = np.ascontiguousarray(frame, np.float32)
    squares = np.square(np.hypot(*_gradients(frame))).mean(axis=2)
    return _by_cell(frame), np.sqrt(_by_cell(squares))


def outlined(residual: np.ndarray) -> np.ndarray:
    """The part of `residual`, height × width × 3, that its edges account for. It is 0 on most of the frame.

    As in Retinex, things have edges and haze has none. Brightness and hue are judged apart, so a grey haze
    hides no coloured edge.
    """
    planes = np.ascontiguousarray(residual @ _OPPONENTS.T, np.float32)
    smooth = cv2.GaussianBlur(planes, (0, 0), np.clip(white_noise(planes) ** 0.5 / NOISE_PER_PIXEL, 0.3, 2))
    down, right = (each - cv2.GaussianBlur(each, (0, 0), RAMP * len(each)) for each in _gradients(smooth))
    slopes = np.hypot(down, right)
    strength = (slopes / (np.median(slopes, axis=(0, 1)) + LEAST_SLOPE)).max(axis=2)
    _, labels = cv2.connectedComponents((strength > SKIRT).astype(np.uint8))
    edges = np.isin(labels, labels[strength > EDGE])[..., None]
    things = _integrated(*(edges * each for each in _gradients(smooth)))
    return (things - np.median(things, axis=(0, 1))) @ _OPPONENTS


def _gradients(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.diff(planes, axis=0, append=planes[-1:]), np.diff(planes, axis=1, append=planes[:, -1:])


def _integrated(down: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The picture whose gradients are nearest to these: Poisson's equation, which the DCT diagonalises."""
    divergence = np.diff(down, axis=0, prepend=0) + np.diff(right, axis=1, prepend=0)
    rows, columns = (2 * np.cos(np.pi * np.arange(side) / side) - 2 for side in down.shape[:2])
    eigenvalues = rows[:, None] + columns
    eigenvalues[0, 0] = np.inf
    return idctn(dctn(divergence, axes=(0, 1)) / eigenvalues[..., None], axes=(0, 1))
