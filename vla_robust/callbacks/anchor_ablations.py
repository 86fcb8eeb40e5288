"""Anchor without one of its parts."""

import numpy as np

from vla_robust.callbacks.anchor import Anchor
from vla_robust.errors import unknown
from vla_robust.restoration.camera import Camera
from vla_robust.restoration.distortion import Distortion


class _NoGate(Camera):
    """Every frame is restored, so the first stays the last clean one."""

    def oddness(self, frame: np.ndarray) -> float:
        return np.inf


class _NoNominalFrames(Camera):
    """The last clean frame stands in for every recall."""

    def recall(self, seen: np.ndarray, distortion: Distortion) -> np.ndarray:
        return self.spectrum.analyse(self.last_clean)


class _NoOwnFrames(Camera):
    """Only the gate still reads the episode's first frame."""

    def first_guess(self, seen: np.ndarray) -> np.ndarray:
        return self.nominal.memory.recall(seen)

    def recall(self, seen: np.ndarray, distortion: Distortion) -> np.ndarray:
        return self.nominal.memory.recall(seen, distortion)


class _NoCorrection(Camera):
    """The policy sees the patchwork itself."""

    def correct(self, seen: np.ndarray, recalled: np.ndarray, distortion: Distortion) -> np.ndarray:
        return recalled


PARTS = {
    "gate": _NoGate,
    "nominal_frames": _NoNominalFrames,
    "own_frames": _NoOwnFrames,
    "correction": _NoCorrection,
}


class AnchorWithout(Anchor):
    batchable = True

    def __init__(self, part: str) -> None:
        if part not in PARTS:
            raise unknown("part of Anchor", part, PARTS)
        self.part = part

    def camera_class(self) -> type[Camera]:
        return PARTS[self.part]
