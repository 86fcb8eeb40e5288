"""A recorded episode, and the observations that a policy gets from it."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from vla_robust.core.observation import Observation

if TYPE_CHECKING:
    from vla_robust.data.source import DatasetSource


@dataclass(frozen=True)
class Episode:
    dataset: "DatasetSource"
    number: int
    """Its episode_index."""
    states: np.ndarray
    """Steps × width, float32, as are `actions`."""
    actions: np.ndarray
    instructions: np.ndarray
    """One for each step."""

    def __len__(self) -> int:
        return len(self.states)

    @property
    def digest(self) -> str:
        """A hash of the states and actions, which identifies the episode in a merged or split dataset."""
        return hashlib.sha256(self.states.tobytes() + self.actions.tobytes()).hexdigest()[:16]

    def observations(
        self, cameras: Mapping[str, str], steps: slice | list[int] = slice(None), history: int = 1
    ) -> Iterator[Observation]:
        """Yield those of `steps`, decoding lazily. `cameras` maps camera names to the dataset's keys.

        `earlier` holds the `history` − 1 previous steps, padded with the episode's first.
        """
        windows = np.maximum(np.arange(len(self))[steps, None] + np.arange(1 - history, 1), 0)
        needed = np.unique(windows)
        rows = self.dataset.episodes[self.number].start + needed
        streams = {name: self.dataset.camera(key).stream(rows) for name, key in cameras.items()}
        recent: dict[int, Observation] = {}
        for window in windows.tolist():
            recent = {step: recent[step] for step in window if step in recent}
            for step in sorted(set(window) - recent.keys()):
                frames = {name: next(stream) for name, stream in streams.items()}
                recent[step] = Observation(self.states[step].copy(), frames, self.instructions[step])
            yield replace(recent[window[-1]], earlier=tuple(recent[step] for step in window[:-1]))
