"""A picture that later frames are compared with."""

from functools import cached_property
from typing import Self

import numpy as np

from vla_robust.cameras.alignment.texture import Texture

SHOWS = 0.4
"""The `View.share` from which a frame is taken to show a view in its place."""
_MOST_FRAMES = 64


def median(frames: np.ndarray) -> np.ndarray:
    """One of the values at each pixel, and never a blend of two.

    The frames are uint8, so it is found bit by bit, which is many times faster than a sort for each pixel.
    """
    middle = np.zeros(frames.shape[1:], np.uint8)
    for bit in range(7, -1, -1):
        trial, below = middle | 1 << bit, np.zeros(middle.shape, np.min_scalar_type(len(frames)))
        for frame in frames:
            below += (frame < trial).view(np.uint8)
        middle |= (below <= len(frames) // 2).view(np.uint8) * np.uint8(1 << bit)
    return middle


class View(Texture):
    """`weights`, from 0 to 1 at the size of `small`, say how surely each pixel shows something that stays."""

    def __init__(self, frame: np.ndarray, weights: np.ndarray | None = None) -> None:
        super().__init__(frame)
        self.weights = np.ones(self.shape[:2], np.float32) if weights is None else weights

    @classmethod
    def shared(cls, frames: np.ndarray) -> Self:
        """Their median, weighted by how many of them agree with it."""
        frames = frames[:: (len(frames) // _MOST_FRAMES) | 1]
        middle = Texture(median(frames))
        return cls(
            middle.frame, np.mean([middle.agrees(Texture(each)) for each in frames], 0, np.float32) ** 2
        )

    @cached_property
    def evidence(self) -> np.ndarray:
        """What each pixel can tell of a move along each of the `edges`' directions."""
        return self.edges * self.weights

    def shares(self, where: np.ndarray) -> np.ndarray:
        """The share of each direction's evidence that lies in this mask."""
        flat = self.evidence.reshape(4, -1)
        return flat @ where.ravel().astype(np.float32) / (flat.sum(axis=1) + 1e-6)

    def share(self, seen: Texture) -> float:
        """How much of the view a frame shows in its place. A long edge says nothing of a move along it, so
        the direction with the least agreement counts."""
        return float(self.shares(self.agrees(seen)).min())
