"""Where a camera is, relative to the recording."""

from dataclasses import dataclass, field
from typing import Literal

import cv2
import numpy as np

from vla_robust.cameras.alignment.view import View
from vla_robust.cameras.alignment.warps import (
    IDENTITY,
    distance,
    in_pixels,
    in_view,
    local_map,
    resized_to,
    warp_back,
)

TOLERANCE = 0.01
"""A smaller move, as a share of the frame's longer side, is none."""


@dataclass(frozen=True)
class Placement:
    """Attributes:
    view: the recorded view that `warp` starts from.
    basis: `matched` pixel by pixel, `rough` from where things usually are on a plain table, or `lost` if the
        frame is sharp but fits no view. A lost camera keeps its last warp.
    last_seen: the recorded view as it looked just before the bump, if the bump was seen.
    """

    view: View
    warp: np.ndarray = field(default_factory=IDENTITY.copy)
    basis: Literal["matched", "rough", "lost"] = "matched"
    last_seen: np.ndarray | None = None

    @property
    def distance(self) -> float:
        return distance(self.warp, self.view.shape)

    @property
    def moved(self) -> bool:
        return self.distance > TOLERANCE

    @property
    def lost(self) -> bool:
        return self.basis == "lost"

    def undo(self, frame: np.ndarray) -> np.ndarray:
        """The frame in the recorded view. Only what is now out of sight is filled, as it last looked."""
        if not self.moved:
            return frame
        # The fill gets the frame's light, or the seam would be an edge.
        backdrop = self.view.frame if self.last_seen is None else self.last_seen
        view, small = (each[:: 1 + len(each) // 32, :: 1 + len(each) // 32] for each in (backdrop, frame))
        ratios = (resized_to(warp_back(small, self.warp), view.shape) + 1.0) / (view + 1.0)
        visible = ratios[in_view(self.warp, view.shape) > 0]
        light = np.median(visible, axis=0) if len(visible) else np.ones(3)
        fill = resized_to(cv2.transform(backdrop, np.diag(light)), frame.shape)
        flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, frame.shape[1::-1]
        return cv2.warpPerspective(
            frame, in_pixels(self.warp, frame.shape), size, fill, flags, cv2.BORDER_TRANSPARENT
        )

    def describe(self, shape: tuple[int, ...], tolerance: float = TOLERANCE) -> str:
        """Completes "The camera ...", for frames of this shape."""
        if self.lost:
            return "does not match the recording: it has moved far, or the scene has changed"
        if self.distance <= tolerance:
            return "is in place"
        about = "roughly " * (self.basis == "rough")
        size = f"{about}{self.distance * max(shape[:2]):.0f} px ({self.distance:.1%} of the picture)"
        return f"has moved by {size}: {', '.join(self.directions())}"

    def directions(self) -> list[str]:
        """What brings it back, as seen from behind the camera, the largest first.

        Each size is how far that part of the move carries the middle of the view. Shear and stretch come
        from looking at the table from another side or height, which no turn can undo.
        """
        (x, y), ((a, b), (c, d)) = local_map(self.warp)
        shear, zoom = (b + c) / 2, np.sqrt(a * d - b * c) - 1
        # Circling the table turns its picture about three times as much as it shears it.
        circled = abs(shear) > max(0.03, abs(c - b) / 12)
        moves = {
            ("turn it right", "turn it left"): x,
            ("tilt it down", "tilt it up"): y,
            ("roll it clockwise", "roll it anticlockwise"): 0 if circled else (c - b) / 3,
            ("carry it to the right", "carry it to the left"): 2 * shear * circled,
            ("move it back", "move it closer"): 0.6 * zoom,
            ("lower it", "raise it"): 0 if circled else (d - a) / 3,
        }
        largest = max(map(abs, moves.values()))
        ordered = sorted(moves.items(), key=lambda move: -abs(move[1]))
        return [words[int(size < 0)] for words, size in ordered if abs(size) >= largest / 3]
