"""What a fault does to one camera's frames. An effect is immutable; its `Feed` holds one episode's state."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import cv2
import numpy as np

from vla_robust.core.seeding import keyed_rng
from vla_robust.errors import InputError
from vla_robust.faults.corruptions import PIXELS_VERSION, corrupt, describe, is_frame
from vla_robust.faults.schedules import Timeline

ImageFunction = Callable[[np.ndarray, np.random.Generator], np.ndarray]


@dataclass
class Feed:
    """One effect's state in one episode. `kept` maps steps to the frames that it saved for later."""

    timeline: Timeline
    kept: dict[int, np.ndarray]
    recall: Callable[[int], np.ndarray] | None = None
    """Gives the frame of any step, if the frames are a recording's."""

    def rng(self, *purpose: int | str) -> np.random.Generator:
        return keyed_rng(*self.timeline.key, *purpose)

    def frame_of(self, step: int) -> np.ndarray:
        if step not in self.kept and self.recall:
            return self.recall(step)
        if step not in self.kept:
            raise RuntimeError(f"The fault needs the frame of step {step}, which was not passed to `apply`.")
        return self.kept[step]


@dataclass(frozen=True)
class Effect(ABC):
    name: str
    camera: str

    @abstractmethod
    def show(self, frame: np.ndarray, step: int, feed: Feed) -> np.ndarray:
        """The faulty frame, as a new array. Called only while the fault is on."""

    def keeps(self, step: int, timeline: Timeline) -> bool:
        """Whether `show` may need the frame of `step`, now or later."""
        return False

    def settings(self) -> dict[str, Any]:
        return asdict(self) | {"version": PIXELS_VERSION}


@dataclass(frozen=True)
class Corruption(Effect):
    severity: int
    angle: float | None = None

    def show(self, frame: np.ndarray, step: int, feed: Feed) -> np.ndarray:
        # A cover stays in place for the episode. Every other corruption is redrawn for each frame.
        when = "episode" if self.name == "camera_cover" else step
        return corrupt(frame, self.name, self.severity, feed.rng(self.name, self.camera, when), self.angle)


@dataclass(frozen=True)
class Noise(Effect):
    """What DART calls noise: a fixed Gaussian blur. OpenCV derives σ from the size, 4.4 px from 27."""

    size: int = 27

    def show(self, frame: np.ndarray, step: int, feed: Feed) -> np.ndarray:
        return cv2.GaussianBlur(frame, (self.size, self.size), 0)


@dataclass(frozen=True)
class SensorNoise(Effect):
    """Gaussian noise of `sigma` grey levels, redrawn for each frame."""

    sigma: float = 2.0

    def show(self, frame: np.ndarray, step: int, feed: Feed) -> np.ndarray:
        noise = feed.rng(self.name, self.camera, step).standard_normal(frame.shape, np.float32)
        return np.rint(frame + self.sigma * noise).clip(0, 255).astype(np.uint8)


@dataclass(frozen=True)
class Blackout(Effect):
    def show(self, frame: np.ndarray, step: int, feed: Feed) -> np.ndarray:
        return np.zeros_like(frame)


@dataclass(frozen=True)
class Freeze(Effect):
    def keeps(self, step: int, timeline: Timeline) -> bool:
        return timeline.began(step) == step

    def show(self, frame: np.ndarray, step: int, feed: Feed) -> np.ndarray:
        began = feed.timeline.began(step)
        assert began is not None
        if step < began:  # This step is in the observation history of a burst's first replan.
            return frame.copy()
        feed.kept = {began: feed.frame_of(began)}
        return feed.kept[began].copy()


@dataclass(frozen=True)
class Delay(Effect):
    """Each replan sees the frame from `steps` steps ago, or the first. It is shown until the next replan."""

    steps: int = 8

    def keeps(self, step: int, timeline: Timeline) -> bool:
        due = step + self.steps
        may_be_on = timeline.onset is None or timeline.began(due) is not None
        return step == 0 or (timeline.is_seen(due) and may_be_on)

    def show(self, frame: np.ndarray, step: int, feed: Feed) -> np.ndarray:
        held_for = 0 if feed.timeline.is_seen(step) else step % feed.timeline.executed_steps
        shown = max(0, step - held_for - self.steps)
        feed.kept = {taken: kept for taken, kept in feed.kept.items() if taken >= shown}
        return feed.frame_of(shown).copy()


@dataclass(frozen=True)
class UserFunction(Effect):
    function: ImageFunction
    fingerprint: str
    severity: float | None = None
    """What `function` was given as its own, so that a report can draw the curve."""

    def show(self, frame: np.ndarray, step: int, feed: Feed) -> np.ndarray:
        result = self.function(frame.copy(), feed.rng("function", self.camera, step))
        if not is_frame(result) or result.shape != frame.shape:
            raise InputError(
                f"The result of the fault function {self.name!r} is {describe(result)}. "
                f"Return a uint8 array of the input's shape, {frame.shape}."
            )
        return result.copy()

    def settings(self) -> dict[str, Any]:
        swept = {} if self.severity is None else {"severity": self.severity}
        return {"name": self.name, "camera": self.camera, "fingerprint": self.fingerprint, **swept}
