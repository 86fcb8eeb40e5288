"""What a recording shows of a fixed camera: its views, without the arm and whatever else moves."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from itertools import pairwise
from typing import Self

import numpy as np

from vla_robust.cameras.alignment.fit import is_textured, measure
from vla_robust.cameras.alignment.layout import Layout
from vla_robust.cameras.alignment.placement import Placement
from vla_robust.cameras.alignment.texture import FEATURE_SIDE, Texture
from vla_robust.cameras.alignment.view import View
from vla_robust.cameras.alignment.warps import shrunk

FRAMES, MOST_EPISODES, MOST_VIEWS = 8, 40, 10
"""It reads so many frames of so many episodes. A recording of several days may have several views."""
SHOWS = 0.4
"""The `View.share` from which a frame is taken to show a view in its place."""
_STEADY, _GLIMPSED, _STRONG = 0.25, 0.12, 0.6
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
        seen = [[Texture(frame) for frame in episodes[n]] for n in spread(len(episodes), MOST_EPISODES)]
        left = [each for each in seen if _is_steady(each)]
        if 2 * len(left) <= len(seen):
            return None
        sharpness, groups = float(np.median([frame.sharpness for each in left for frame in each[:2]])), []
        while left and len(groups) < MOST_VIEWS:
            # What all the episodes share discounts the objects best, unless they differ in their view.
            group = _showing(left, left) or _showing(left[:1], left) or left[:1]
            groups.append(group)
            left = [each for each in left if each not in group]
        groups.sort(key=len, reverse=True)
        views = [View.shared([frame for each in group for frame in each]) for group in groups]
        if is_textured(views[0]):
            return cls(views, sharpness)
        return cls(
            views,
            sharpness,
            Layout.learn([[f.frame for f in each[::2]] for each in groups[0]], views[0].frame),
        )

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


def _is_steady(episode: list[Texture]) -> bool:
    shares = [View(before.frame).share(after) for before, after in pairwise(episode)]
    return bool(np.median(shares or [View(episode[0].frame).share(episode[0])]) >= _STEADY)


def _showing(sources: list[list[Texture]], episodes: list[list[Texture]]) -> list[list[Texture]]:
    """The episodes that show the view which `sources` share."""
    view = View.shared([frame for each in sources for frame in each])
    least = np.min if is_textured(view) else np.mean
    return [
        each
        for each in episodes
        if np.median([least(view.shares(view.agrees(frame))) for frame in each]) >= SHOWS
    ]
