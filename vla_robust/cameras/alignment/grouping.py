"""Sorts a recording's episodes by where the camera stood."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from vla_robust.cameras.alignment.fit import is_textured, measure
from vla_robust.cameras.alignment.texture import Texture
from vla_robust.cameras.alignment.view import SHOWS, View, median
from vla_robust.cameras.alignment.warps import distance

MOST_EPISODES = 40
_STEADY, _SAME, _GLIMPSED = 0.25, 0.005, 0.17


@dataclass(eq=False)
class Group:
    """Episodes of one view, each as a few frames. `view` is from the first of them."""

    episodes: list[np.ndarray]
    view: View


def shared_view(episodes: Sequence[np.ndarray]) -> View:
    return View.shared(np.concatenate(episodes))


def is_steady(episode: np.ndarray) -> bool:
    """Whether much of each frame is still there in the next, as it is not on an arm or a mobile base."""
    frames = [View(frame) for frame in episode]
    shares = [before.share(after) for before, after in pairwise(frames)] or [frames[0].share(frames[0])]
    return bool(np.median(shares) >= _STEADY)


def assign(episodes: Iterable[np.ndarray]) -> Iterator[Group]:
    """Each episode's group in turn, which by then includes it unless it is full."""
    groups: list[Group] = []
    for episode in episodes:
        seen = Texture(median(episode))
        group = next((each for each in groups if each.view.share(seen) >= SHOWS), None)
        if not group and groups and _is_unmoved(groups[0].view, seen):
            group = groups[0]
        if not group:
            group = Group([episode], shared_view([episode]))
        elif len(group.episodes) < MOST_EPISODES:
            group.episodes.append(episode)
            if len(group.episodes) in (3, 7, 15):
                group.view = shared_view(group.episodes)
        groups = [group, *(each for each in groups if each is not group)]
        yield group


def _is_unmoved(view: View, seen: Texture) -> bool:
    mean = view.shares(view.agrees(seen)).mean()
    if not is_textured(view):
        return bool(mean >= SHOWS)
    fit = measure(view, seen)
    return distance(fit.warp, view.shape) <= _SAME if fit else bool(mean >= _GLIMPSED)
