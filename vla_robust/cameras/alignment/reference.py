"""What a recording shows of a fixed camera: its views, without the arm and whatever else moves."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Self

import numpy as np

from vla_robust.cameras.alignment.fit import is_textured, measure
from vla_robust.cameras.alignment.grouping import MOST_EPISODES, assign, is_steady, shared_view
from vla_robust.cameras.alignment.layout import Layout
from vla_robust.cameras.alignment.placement import Placement
from vla_robust.cameras.alignment.texture import FEATURE_SIDE, Texture
from vla_robust.cameras.alignment.view import SHOWS, View
from vla_robust.cameras.alignment.warps import shrunk

FRAMES, MOST_VIEWS = 8, 10
"""It reads so many frames of an episode. A recording of several days may have several views."""
_GLIMPSED, _STRONG = 0.12, 0.6
_SHARPNESS = (0.55, 2.0)
"""Relative to the recording's. A frame outside this range is blurred, fogged or mostly noise."""


def spread(total: int, most: int) -> list[int]:
    """Up to `most` evenly spaced indices below `total`."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(int).tolist()


def sampled(frames: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """As much of an episode as a reference reads."""
    return np.stack([shrunk(frames[index], FEATURE_SIDE) for index in spread(len(frames), FRAMES)])


@dataclass(frozen=True)
class Reference:
    """`views` has the one that most episodes show first. `layout` belongs to it, if the table is plain."""

    views: Sequence[View]
    sharpness: float
    layout: Layout | None = None

    @classmethod
    def learn(cls, episodes: Sequence[np.ndarray]) -> Self | None:
        """From `sampled` episodes. None if the view keeps changing, as on an arm or a mobile base."""
        chosen = [episodes[index] for index in spread(len(episodes), MOST_EPISODES)]
        steady = [each for each in chosen if is_steady(each)]
        if 2 * len(steady) <= len(chosen):
            return None
        sharpness = float(np.median([Texture(each[len(each) // 2]).sharpness for each in steady]))
        groups = [group.episodes for group, _ in Counter(assign(steady)).most_common(MOST_VIEWS)]
        views = [*map(shared_view, groups)]
        layout = (
            None if is_textured(views[0]) else Layout.learn([each[::2] for each in groups[0]], views[0].frame)
        )
        return cls(views, sharpness, layout)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        names = [field.name for field in fields(Layout)]
        layout = (
            Layout(*(arrays[f"layout_{name}"] for name in names)) if f"layout_{names[0]}" in arrays else None
        )
        return cls([*map(View, arrays["frames"], arrays["weights"])], float(arrays["sharpness"][0]), layout)

    def arrays(self) -> dict[str, np.ndarray]:
        layout = asdict(self.layout) if self.layout else {}
        return {f"layout_{name}": np.ascontiguousarray(array) for name, array in layout.items()} | {
            "frames": np.stack([view.frame for view in self.views]),
            "weights": np.stack([view.weights for view in self.views]),
            "sharpness": np.array([self.sharpness]),
        }

    def is_clear(self, seen: Texture) -> bool:
        """Only such a frame can show a move: a one-sided blur also shifts the picture."""
        return _SHARPNESS[0] < seen.sharpness / self.sharpness < _SHARPNESS[1]

    def shown(self, seen: Texture) -> Placement | None:
        """The quick answer, for a frame that plainly shows one of the views."""
        return next((Placement(view) for view in self.views if view.share(seen) >= SHOWS), None)

    def locate(self, seen: Texture) -> Placement:
        """Where the camera is, from this frame alone."""
        found = []
        for view in self.views:
            if is_textured(view) and (fit := measure(view, seen)):
                found.append((fit.support, Placement(view, fit.warp)))
                if fit.support > _STRONG:
                    break
        if found:
            return max(found, key=lambda each: (not each[1].moved, each[0]))[1]
        shares = [view.shares(view.agrees(seen)) for view in self.views]
        # A plain table has a few edges at most. The arm may hide some, and one may fit by chance.
        if (
            self.layout
            and shares[0].mean() < _STRONG
            and (warp := self.layout.estimate(seen.frame)) is not None
        ):
            rough = Placement(self.views[0], warp, "rough")
            return rough if rough.moved else Placement(rough.view)
        for view, each in zip(self.views, shares, strict=True):
            if each.min() >= _GLIMPSED if is_textured(view) else each.mean() >= SHOWS:
                return Placement(view)
        return Placement(self.views[0], basis="lost")


def pack(references: Mapping[str, Reference]) -> dict[str, np.ndarray]:
    return {
        f"{name}.{part}": array for name, each in references.items() for part, array in each.arrays().items()
    }


def unpack(arrays: Mapping[str, np.ndarray]) -> dict[str, Reference]:
    cameras: dict[str, dict[str, np.ndarray]] = {}
    for key, array in arrays.items():
        name, _, part = key.rpartition(".")
        cameras.setdefault(name, {})[part] = array
    return {name: Reference.from_arrays(parts) for name, parts in cameras.items()}
