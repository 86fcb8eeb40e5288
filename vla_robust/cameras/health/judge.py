"""Runs the checks of appearance and freshness on every camera's frames."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from vla_robust.cameras.health.appearance import Appearance
from vla_robust.cameras.health.freshness import Freshness
from vla_robust.cameras.health.motion import Odometer
from vla_robust.cameras.health.picture import Picture
from vla_robust.cameras.health.profile import CameraProfile
from vla_robust.core.observation import Frames

FROZEN = "frozen"
DARKNESS, FLATNESS, MOTION = 255.0, 4.0, 0.1


class HealthJudge:
    """Watches a robot's cameras.

    Args:
        normalise: scales states to a standard deviation of about 1.
        darkness: in grey levels, the brightest that a frame can be and count as black or blank.
        flatness: a frame is black or blank if the means over an 8 × 8 grid lie within this of each other.
        motion: how far some entry of the normalised state must move for a repeated frame to be frozen.
        profiles: by camera. A camera without one is compared with its own earlier frames.
        fps: the rate of the calls, if there is one at every control step. None for one per replan.
        max_step: for each entry of the action, the most that a command changes in a step.
    """

    def __init__(
        self,
        normalise: Callable[[np.ndarray], np.ndarray] = np.asarray,
        darkness: float = DARKNESS,
        flatness: float = FLATNESS,
        motion: float = MOTION,
        *,
        profiles: Mapping[str, CameraProfile] | None = None,
        fps: float | None = None,
        max_step: Iterable[float] | None = None,
    ) -> None:
        self._darkness, self._flatness, self._profiles, self._fps = darkness, flatness, profiles or {}, fps
        self._odometer = Odometer(normalise, motion, () if max_step is None else max_step)
        self._cameras: dict[str, tuple[Appearance, Freshness]] = {}

    def dead(
        self,
        frames: Frames,
        state: np.ndarray,
        earlier: Iterable[Frames] = (),
        commanded: np.ndarray | None = None,
    ) -> dict[str, str]:
        """The cameras that are `BLACK`, `BLANK`, `UNRECOGNISABLE` or `FROZEN`.

        Args:
            earlier: the frames in the policy's history. A camera counts as dead while one of them is.
            commanded: the motion that the last action asked for, in the action's units. Needs `max_step`.
        """
        pose, found, earlier = self._odometer.pose(state, commanded), {}, list(earlier)
        for name, frame in frames.items():
            (appearance, freshness), picture = self._camera(name), Picture(frame)
            if verdict := appearance.verdict(picture):
                freshness.skip()
            elif freshness.is_frozen(picture, pose):
                verdict = FROZEN
            for before in (Picture(each[name]) for each in earlier if not verdict):
                verdict = appearance.emptiness(before) or (FROZEN if freshness.was_stale(before) else None)
            if verdict:
                found[name] = verdict
        return found

    def interrupt(self) -> None:
        """Call this at a break, in which the scene may change. Dead cameras stay dead."""
        for appearance, freshness in self._cameras.values():
            appearance.interrupt()
            freshness.interrupt()

    def recognise(self, name: str) -> None:
        """Call this when an unrecognisable camera has turned out to show its scene from another place."""
        self._camera(name)[0].recognise()

    def _camera(self, name: str) -> tuple[Appearance, Freshness]:
        if name not in self._cameras:
            profile = self._profiles.get(name)
            appearance = Appearance(profile, self._fps, self._darkness, self._flatness)
            self._cameras[name] = appearance, Freshness(profile, self._fps)
        return self._cameras[name]
