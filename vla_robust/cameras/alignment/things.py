"""The things on a plain table, told apart by colour."""

from dataclasses import dataclass

import cv2
import numpy as np

from vla_robust.cameras.alignment.warps import carry, shrunk, to_pixels

SIDE, ZOOM = 96, 4
PLAIN = 0.5
"""A table is plain if this share of the frame has its colour."""
_DIFFERENT, _MOST_THINGS, _LARGEST = 40, 16, 0.08
_ANGLES = np.arange(16) * np.pi / 8
DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_HUES, _DARK, _DIM, _LIGHT = 6, 6, 7, 8


@dataclass(frozen=True)
class Things:
    """One row for each, in centred coordinates.

    Attributes:
        colours: one of six hues, or dark, dim or light.
        outlines: the outermost point in each of `DIRECTIONS`.
        feet, widths: where it would stand if it were upright, and its width there.
        whole: whether it is clear of the frame's edge.
        beyond: points of what is too large to be a thing, such as the floor. It has rows of its own.
        bare: a map of where there is nothing but table, for some pixels around.
    """

    colours: np.ndarray
    outlines: np.ndarray
    feet: np.ndarray
    widths: np.ndarray
    whole: np.ndarray
    beyond: np.ndarray
    bare: np.ndarray


def table_colour(frame: np.ndarray) -> np.ndarray | None:
    """None unless the table is plain."""
    pixels = shrunk(frame, SIDE).reshape(-1, 3).astype(np.float32)
    colour = np.median(pixels, axis=0)
    return colour if (np.linalg.norm(pixels - colour, axis=1) < _DIFFERENT / 4).mean() > PLAIN else None


def on_table(frame: np.ndarray, table: np.ndarray) -> np.ndarray:
    return np.linalg.norm(shrunk(frame, SIDE) - table, axis=2) < _DIFFERENT


def find_things(frame: np.ndarray, table: np.ndarray) -> Things | None:
    """`table` is its colour in the recording, which also undoes a change of light."""
    if (seen := table_colour(frame)) is None:
        return None
    image = (shrunk(frame, SIDE) * (table + 1) / (seen + 1)).astype(np.float32)
    contrast = np.linalg.norm(image - table, axis=2)
    # A pixel on an outline is a blend with the table, and may have any colour.
    pure = (contrast > _DIFFERENT) & (contrast > 0.65 * cv2.dilate(contrast, np.ones((3, 3))))
    colours, found = np.where(pure, _colours(image, table), -1), []
    for colour in np.unique(colours[pure]):
        count, labels = cv2.connectedComponents((colours == colour).astype(np.uint8))
        found += [(colour, labels == label) for label in range(1, count)]
    plain = (contrast < _DIFFERENT).astype(np.uint8)
    # What touches no table, such as the hand against a wall, has no place on it.
    beside = cv2.dilate(plain, np.ones((5, 5))) > 0
    large = [np.argwhere(core)[:, ::-1] for _, core in found if _is_surroundings(core)]
    small = [
        (colour, core)
        for colour, core in sorted(found, key=lambda each: -each[1].sum())
        if core.sum() >= 3 and beside[core].mean() > 0.15 and not _is_surroundings(core)
    ]
    rows = [(colour, *_measured(image - table, core, pure)) for colour, core in small[:_MOST_THINGS]]
    beyond = carry(np.linalg.inv(to_pixels(pure.shape)), np.concatenate([np.zeros((0, 2)), *large]))
    bare = cv2.erode(plain, np.ones((7, 7))) > 0
    if not rows:
        return None
    colours, outlines, feet, widths, whole = map(np.array, zip(*rows, strict=True))
    return Things(colours, outlines, feet, widths, whole, beyond, bare)


def _is_surroundings(core: np.ndarray) -> bool:
    edges = core[0], core[-1], core[:, 0], core[:, -1]
    return bool(core.mean() > _LARGEST or max(edge.mean() for edge in edges) > 1 / 3)


def _colours(image: np.ndarray, table: np.ndarray) -> np.ndarray:
    hue, saturation, value = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2HSV))
    neutral = np.choose(np.digitize(image.mean(axis=2) / (table.mean() + 1), [0.5, 1]), [_DARK, _DIM, _LIGHT])
    return np.where(
        saturation * value > np.maximum(40, 0.5 * value), (hue + 30) // 60 % _HUES, neutral
    ).astype(int)


def _measured(
    offsets: np.ndarray, core: np.ndarray, pure: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float, bool]:
    """To a fraction of a pixel, from how much of the thing's colour each pixel on its outline has."""
    own, near = np.median(offsets[core], axis=0), cv2.dilate(core.astype(np.uint8), np.ones((3, 3))) > 0
    cover = np.where(core, 1, (offsets @ own / (own @ own)).clip(0, 1) * (near & ~pure)).astype(np.float32)
    fine = cv2.resize(cover, None, fx=ZOOM, fy=ZOOM) > 0.5
    points = carry(np.linalg.inv(to_pixels(fine.shape)), np.argwhere(fine)[:, ::-1])
    low = points[points[:, 1] >= points[:, 1].max() - np.ptp(points[:, 0]) / 2]
    width = np.ptp(low[:, 0]) + 2 / max(fine.shape)
    foot = np.array([low[:, 0].min() + width / 2, low[:, 1].max() - 0.3 * width])
    whole = core[1:-1, 1:-1].sum() == core.sum()
    return points[(points @ DIRECTIONS).argmax(axis=0)], foot, width, whole
