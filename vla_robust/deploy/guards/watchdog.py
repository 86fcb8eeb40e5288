"""Decides at every control step whether the cameras are good enough to move by."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np

from vla_robust.actuation import Actuation
from vla_robust.callbacks import CameraDetector, Hold
from vla_robust.cameras.health import BLACK, BLANK, UNRECOGNISABLE, CameraProfile, HealthJudge, mix_up
from vla_robust.control import Method
from vla_robust.control.replan import normalised_states
from vla_robust.core.observation import Frames, Observation
from vla_robust.errors import InputError
from vla_robust.policies import Policy


class CameraWatchdog:
    """It outlasts episodes, since a camera that froze in one is still frozen at the next one's start.

    Args:
        needed: the cameras without which the arm must stop. It also must when every camera is dead.
        profiles: what the recording showed of each camera.
        actuation, max_step: with both, a commanded motion counts while the readings stand still.
    """

    def __init__(
        self,
        policy: Policy,
        needed: Collection[str],
        fps: float,
        profiles: Mapping[str, CameraProfile] | None = None,
        actuation: Actuation | None = None,
        max_step: Sequence[float] | None = None,
    ) -> None:
        self._cameras, self._needed, self._profiles = list(policy.cameras), set(needed), profiles or {}
        for profile in self._profiles.values():
            profile.check(policy.state_dim, policy.action_dim)
        self._actuation = None if max_step is None else actuation
        self._new_judge = partial(
            HealthJudge, partial(normalised_states, policy), profiles=profiles, fps=fps, max_step=max_step
        )
        self._judge = self._new_judge()
        self._sent: np.ndarray | None = None
        self._unchecked = [name for name in self._cameras if name in self._profiles]
        self.dead: dict[str, str] = {}
        """Camera to verdict, at the last step."""

    def check_start(self, observation: Observation) -> None:
        """Refuse cameras that are mixed up. One that shows nothing yet is left to `fault`."""
        frames = self._frames(observation)
        if problems := self._mix_ups(frames, self._new_judge().dead(frames, observation.state)):
            raise InputError(" ".join(problems.values()))

    def fault(self, observation: Observation, sent: np.ndarray | None = None) -> str | None:
        """Why the arm must not move, or None. Call it at every step, with the last command that was sent."""
        frames, commanded = self._frames(observation), None
        if self._actuation and sent is not None and self._sent is not None:
            commanded = sent - self._actuation.still(self._sent, observation.state)
        self._sent = None if sent is None else sent.copy()
        self.dead = dead = self._judge.dead(frames, observation.state, commanded=commanded)
        if problems := self._mix_ups(frames, dead):
            return " ".join(problems.values())
        if self._needed.isdisjoint(dead) and len(dead) < len(frames):
            return None
        return " and ".join(f"the {name} camera is {verdict}" for name, verdict in dead.items())

    def recognise(self, realigned: Collection[str]) -> None:
        """A large bump makes a camera unrecognisable, until `realign` has matched its new view."""
        for name in realigned:
            if self.dead.get(name) == UNRECOGNISABLE:
                self._judge.recognise(name)

    def interrupt(self) -> None:
        """Say that a break follows, in which the arm or the scene may be moved."""
        self._judge.interrupt()
        self._sent = None

    def _frames(self, observation: Observation) -> Frames:
        return {name: observation.frames[name] for name in self._cameras}

    def _mix_ups(self, frames: Frames, dead: Mapping[str, str]) -> dict[str, str]:
        """A camera is checked until it has once shown its own view."""
        shown = [name for name in self._unchecked if dead.get(name) not in (BLACK, BLANK)]
        problems = {name: problem for name in shown if (problem := mix_up(name, frames, self._profiles))}
        self._unchecked = [name for name in self._unchecked if name in problems or name in dead]
        return problems


def unanswered_cameras(cameras: Collection[str], methods: Sequence[Method]) -> list[str]:
    """Those for whose loss no method has a way to go on, as `mean_embedding` and `mask` do."""
    answered = {
        name
        for method in methods
        if isinstance(method, CameraDetector) and type(method).respond not in _NOT_GOING_ON
        for name in method.watched(cameras)
    }
    return [name for name in cameras if name not in answered]


_NOT_GOING_ON = (CameraDetector.respond, Hold.respond)
