"""Anchor without one of its parts."""

import numpy as np

from vla_robust.callbacks.anchor import Anchor
from vla_robust.cameras.restoration.distortion import Distortion
from vla_robust.cameras.restoration.restorer import FrameRestorer
from vla_robust.errors import check_choice


class _NoGate(FrameRestorer):
    """Every frame is restored, so the first stays the last clean one."""

    def oddness(self, frame: np.ndarray) -> float:
        return np.inf

    def obstructed(self, small: np.ndarray, recalled: np.ndarray, distortion: Distortion) -> bool:
        return False


class _NoNominalFrames(FrameRestorer):
    """The last clean frame stands in for every recall."""

    def recall(self, seen: np.ndarray, distortion: Distortion) -> np.ndarray:
        return self.spectrum.analyse(self.last_clean)


class _NoOwnFrames(FrameRestorer):
    """Only the gate still reads the episode's first frame."""

    def first_guess(self, seen: np.ndarray) -> np.ndarray:
        return self.nominal.memory.recall(seen)

    def recall(self, seen: np.ndarray, distortion: Distortion) -> np.ndarray:
        return self.nominal.memory.recall(seen, distortion)


class _NoCorrection(FrameRestorer):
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
        check_choice("part of Anchor", part, PARTS)
        self.part = part

    def camera_class(self) -> type[FrameRestorer]:
        return PARTS[self.part]
