"""A recorded episode as a faulty camera would have shown it. Offline evaluations and dry runs share this."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from tempfile import TemporaryFile
from typing import Self

import numpy as np

from vla_robust.core.observation import Frames, Observation
from vla_robust.data.episode import Episode
from vla_robust.faults import Fault, FaultRun
from vla_robust.faults.effects import Delay


class Reel:
    """An episode's frames, each decoded once. They wait in a temporary file, so any length fits in memory.

    `cameras` maps camera names to the dataset's keys. Use it as a context manager.
    """

    def __init__(self, episode: Episode, cameras: Mapping[str, str]) -> None:
        self.episode, self._cameras = episode, cameras
        self._file, self._turn = TemporaryFile(), threading.RLock()  # noqa: SIM115
        self._places: dict[int, int] = {}

    def load(self, steps: Iterable[int]) -> None:
        """Decode in one pass, which is much faster than seeking to each step when it is read."""
        with self._turn:
            missing = sorted({*steps} - self._places.keys())
            seen = self.episode.observations(self._cameras, missing) if missing else ()
            for step, observation in zip(missing, seen, strict=True):
                self._places[step] = self._file.seek(0, 2)
                for frame in observation.frames.values():
                    self._file.write(np.ascontiguousarray(frame).data)

    def frames(self, step: int) -> Frames:
        shape = self.episode.dataset.frame_shape
        frames = {name: np.empty(shape(key), np.uint8) for name, key in self._cameras.items()}
        with self._turn:
            if step not in self._places:
                self.load([step])
            self._file.seek(self._places[step])
            for frame in frames.values():
                self._file.readinto(frame.data)
        return frames

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()


def steps_read(fault: Fault, steps: Iterable[int], history: int = 1) -> set[int]:
    """What to `load` for replaying these steps."""
    lags = {0, *(effect.steps for effect in fault.effects if isinstance(effect, Delay))}
    return {max(0, step - back - lag) for step in steps for back in range(history) for lag in lags}


def replay(reel: Reel, fault: FaultRun, steps: Sequence[int], history: int = 1) -> Iterator[Observation]:
    """What the policy gets at each of the ascending `steps`, with its `earlier` ones.

    It does not depend on which steps are left out: a frozen or late camera still shows the right old frame.
    """
    episode, recent = reel.episode, dict[int, Observation]()
    for last in steps:
        window = [max(0, step) for step in range(last + 1 - history, last + 1)]
        recent = {step: recent[step] for step in window if step in recent}
        for step in sorted({*window} - recent.keys()):
            frames = fault.replay(reel.frames, step)
            recent[step] = Observation(episode.states[step].copy(), frames, episode.instructions[step])
        yield replace(recent[last], earlier=tuple(recent[step] for step in window[:-1]))
