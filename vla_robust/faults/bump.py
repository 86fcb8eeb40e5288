"""A fixed camera that is knocked out of place."""

from dataclasses import dataclass

import cv2
import numpy as np

from vla_robust.core.scene import CameraMove
from vla_robust.faults.effects import Effect, Feed

FOCAL_LENGTH = 1.0
"""What a warp assumes of the lens, in lengths of the frame's longer side: a field of view of 53°."""
TABLE = np.array([0.0, 1.0, 1.0])
"""And of the scene: the plane TABLE · point = 1, a table 1 m ahead that is seen from 45° above."""


@dataclass(frozen=True)
class Bump(Effect):
    """Moves the camera as `CameraMove.drawn` says, in one direction for the whole episode."""

    severity: int
    in_scene: bool = False
    """Whether the simulator really moves its camera. If not, the frames are warped."""

    def move(self, feed: Feed) -> CameraMove:
        return CameraMove.drawn(self.severity, feed.rng("bump", self.camera), shifts=self.name == "bump")

    def show(self, frame: np.ndarray, step: int, feed: Feed) -> np.ndarray:
        if self.in_scene:
            return frame.copy()
        height, width = frame.shape[:2]
        warp = move_homography(self.move(feed), height, width)
        # What comes into view is unknown. A mirror image has the scene's look, which a black edge has not.
        return cv2.warpPerspective(frame, warp, (width, height), borderMode=cv2.BORDER_REFLECT)


def move_homography(move: CameraMove, height: int, width: int) -> np.ndarray:
    """From a pixel before the move to the same point of the table after it."""
    focal = FOCAL_LENGTH * max(height, width)
    lens = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
    turn, _ = cv2.Rodrigues(np.radians(move.turn))
    return lens @ turn.T @ (np.eye(3) - np.outer(move.shift, TABLE)) @ np.linalg.inv(lens)
