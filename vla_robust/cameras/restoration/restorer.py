"""Detects faults in one camera's frames and restores them, during one episode."""

import cv2
import numpy as np

from vla_robust.cameras.restoration.blank import is_blank
from vla_robust.cameras.restoration.distortion import Distortion, fit_distortion, white_noise
from vla_robust.cameras.restoration.memory import COARSE, Memory
from vla_robust.cameras.restoration.nominal import Nominal, fault_scores
from vla_robust.cameras.restoration.things import hidden_share, outlined, partly_intact

LONGEST_SIDE = 128
"""Frames are stored and fitted at this size at most."""
MOST_HIDDEN = 0.2
"""With more of the expected detail missing than this, something is taken to cover the scene."""
DETAIL_AT = 0.75
"""Detail beyond that size gets the Kalman gain at this fraction of the highest fitted frequency."""


def shrunk(frame: np.ndarray) -> np.ndarray:
    """A copy at the size in which frames are stored."""
    scale = min(1.0, LONGEST_SIDE / max(frame.shape[:2]))
    height, width = (max(COARSE, round(scale * side)) for side in frame.shape[:2])
    return cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA)


def _enlarged(small: np.ndarray, frame: np.ndarray) -> np.ndarray:
    return cv2.resize(small.astype(np.float32), frame.shape[1::-1], interpolation=cv2.INTER_CUBIC)


def _detail(frame: np.ndarray, small: np.ndarray) -> np.ndarray:
    """The detail lost in shrinking, Wiener-filtered: the fit never saw the noise that shrinking removed."""
    detail = frame - _enlarged(small, frame)
    noise = white_noise(frame.astype(np.float32))
    return detail * (1 - noise / max(noise, float(detail.var())))


class FrameRestorer:
    """The episode's first frame is stored with the nominal ones. Later ones could bring in a slow fault."""

    def __init__(self, nominal: Nominal, first: np.ndarray) -> None:
        self.nominal, self.spectrum = nominal, nominal.memory.spectrum
        self.familiar = bool((self._fault_scores(first, nominal.memory) <= nominal.first_thresholds).all())
        self.remember(first)
        self.memory = Memory.of(self.last_clean[None]) + nominal.memory

    def oddness(self, frame: np.ndarray) -> float:
        """The anomaly score. Above 1, the frame is faulty."""
        return float((self._fault_scores(frame, self.memory) / self.nominal.thresholds).max())

    def remember(self, frame: np.ndarray) -> None:
        """Keep a clean frame. When a fault begins, the first fit compares with it."""
        self.last_clean = shrunk(frame)
        self._distortion: Distortion | None = None

    def restore(self, frame: np.ndarray) -> np.ndarray:
        """Recall with the previous frame's fit, then refit and correct.

        A frame is left as it is if it is blank, or if something may be in front of the camera.
        """
        small = shrunk(frame)
        if is_blank(small):
            self._distortion = None
            return frame
        seen = self.spectrum.analyse(small)
        before = self._distortion or self._fit(seen, self.first_guess(seen))
        recalled = self.recall(seen, before)
        distortion = self._distortion = self._fit(seen, recalled)
        if self.obstructed(small, recalled, distortion):
            self._distortion = None
            return frame
        restored = self.spectrum.synthesise(self.correct(seen, recalled, distortion))
        if restored.shape != frame.shape:
            kalman_gain = distortion.kalman_gain[self.spectrum.ring_of[int(DETAIL_AT * self.spectrum.width)]]
            restored = _enlarged(restored, frame) + cv2.transform(_detail(frame, small), kalman_gain)
        return np.rint(restored).clip(0, 255).astype(np.uint8, order="C")

    def obstructed(self, small: np.ndarray, recalled: np.ndarray, distortion: Distortion) -> bool:
        clean, expected = map(self.spectrum.synthesise, (recalled, distortion.apply(recalled)))
        return partly_intact(small, [self.last_clean, clean]) or hidden_share(small, expected) > MOST_HIDDEN

    def first_guess(self, seen: np.ndarray) -> np.ndarray:
        return self.spectrum.analyse(self.last_clean)

    def recall(self, seen: np.ndarray, distortion: Distortion) -> np.ndarray:
        return self.memory.recall(seen, distortion)

    def correct(self, seen: np.ndarray, recalled: np.ndarray, distortion: Distortion) -> np.ndarray:
        """The Kalman update takes whatever is unfamiliar for noise, so the things in that are put back."""
        restored, spectrum = distortion.restore(seen, recalled), self.spectrum
        things = outlined(spectrum.synthesise(seen - distortion.apply(restored)))
        # Their colours and contrast are corrected, but not their blur: a wrong fit would blow that up.
        contrast = np.linalg.norm(seen[:, 1:]) / (np.linalg.norm(restored[:, 1:]) + 1)
        colours = np.linalg.pinv(distortion.colours, rcond=0.2)
        return restored + colours @ spectrum.analyse(things) / np.clip(
            contrast, max(distortion.gains[1], 0.05), 1
        )

    def _fit(self, seen: np.ndarray, recalled: np.ndarray) -> Distortion:
        return fit_distortion(self.spectrum, seen, recalled, self.nominal.usual)

    def _fault_scores(self, frame: np.ndarray, memory: Memory) -> np.ndarray:
        seen = self.spectrum.analyse(shrunk(frame))
        return fault_scores(self.spectrum, seen, memory.recall(seen), self.nominal.usual)
