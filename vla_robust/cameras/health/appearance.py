"""Detects a camera that is black, blank (covered or defocused) or shows an unrecognisable view."""

import math
from collections import deque

import numpy as np

from vla_robust.cameras.health.picture import Picture, outline
from vla_robust.cameras.health.profile import CameraProfile

BLACK, BLANK, UNRECOGNISABLE = "black", "blank", "unrecognisable"
BLACK_LEVEL = 20
_LEAST_USUAL = 0.01
_FAINT, _SMOOTH = 0.1, 0.6
_BLURRED = {64: 0.22, 256: 0.45}
"""The least fraction of the usual structure, by frame width: policies tolerate a few pixels of blur."""
_WITHOUT_PROFILE = 0.6
_FOGGED, _SHOWS_THROUGH = 0.85, 0.25
_RETURN, _RETURN_LIKENESS = 1.3, 0.1
"""Hysteresis: a dead camera must pass stricter thresholds, or noise would make a borderline one flicker."""
_LAG = 0.25


def lag(fps: float) -> int:
    """How many steps back a picture is compared. The previous one is too recent: covering takes time."""
    return math.ceil(_LAG * fps)


class Appearance:
    """Watches one camera. See `HealthJudge` for the arguments."""

    def __init__(
        self, profile: CameraProfile | None, fps: float | None, darkness: float, flatness: float
    ) -> None:
        self._profile, self._darkness, self._flatness = profile, darkness, flatness
        self._views = [outline(view) for view in profile.pictures()] if profile else []
        self._recent: deque[np.ndarray] = deque(maxlen=lag(fps or 1))
        self._shown: deque[tuple[float, float]] = deque(maxlen=256)
        self._empty = self._lost = False
        self._last: Picture | None = None

    def verdict(self, picture: Picture) -> str | None:
        """BLACK, BLANK, UNRECOGNISABLE or None. Call it once per step."""
        verdict = self.emptiness(picture, _RETURN if self._empty else 1.0)
        self._empty = bool(verdict)
        if verdict:
            return verdict
        if not self._profile:
            self._shown.append((picture.structure, picture.sharpness))
            return None
        shapes = outline(picture.view)
        if self._recent and self._profile.structure > _LEAST_USUAL:
            known = [*self._views, *(self._recent if self._lost else [self._recent[0]])]
            unlike = (np.stack(known) @ shapes).max() < self._profile.likeness + _RETURN_LIKENESS * self._lost
            self._lost = unlike and not self._is_fogged(picture, self._profile)
        if self._lost:
            return UNRECOGNISABLE
        self._recent.append(shapes)
        self._last = picture
        return None

    def _is_fogged(self, picture: Picture, profile: CameraProfile) -> bool:
        """Whether it is fog: that changes the large shapes, but the last picture's details show through."""
        if self._last is None or picture.structure > _FOGGED * profile.structure:
            return False
        now, then = picture.content.ravel(), self._last.content.ravel()
        return bool(now @ then > _SHOWS_THROUGH * np.linalg.norm(now) * np.linalg.norm(then))

    def interrupt(self) -> None:
        if not self._lost:
            self._recent.clear()

    def recognise(self) -> None:
        """Take the next picture for the camera's own view."""
        self._lost = False
        self._recent.clear()

    def emptiness(self, picture: Picture, strictness: float = 1.0) -> str | None:
        brightest, spread = picture.levels
        if brightest > self._darkness:
            return None
        flat = spread <= self._flatness
        if brightest <= BLACK_LEVEL:
            return BLACK if flat or self._has_lost_structure(picture, strictness) else None
        # With a profile, flatness alone is not enough: the camera may normally face a bare surface.
        return (
            BLANK if (flat and not self._profile) or self._has_lost_structure(picture, strictness) else None
        )

    def _has_lost_structure(self, picture: Picture, strictness: float) -> bool:
        """Fog leaves faint but sharp edges. A cover or strong defocus leaves none, and is caught sooner."""
        if self._profile:
            structure, sharpness, margin = self._profile.structure, self._profile.sharpness, 1.0
            blurred = float(np.interp(picture.width, list(_BLURRED), list(_BLURRED.values())))
        elif self._shown:
            structure, sharpness = np.min(self._shown, axis=0)
            margin, blurred = _WITHOUT_PROFILE, min(_BLURRED.values())
        else:
            return False
        least = blurred if picture.sharpness < strictness * _SMOOTH * sharpness else _FAINT
        return bool(structure > _LEAST_USUAL and picture.structure < strictness * margin * least * structure)
