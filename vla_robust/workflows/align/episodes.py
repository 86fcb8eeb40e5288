"""Compares a dataset's episodes with a recording, or with each other."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from vla_robust.cameras.alignment import Reference, Tracker
from vla_robust.cameras.alignment.grouping import assign, is_steady
from vla_robust.cameras.alignment.warps import distance, resized_to
from vla_robust.core.progress import ProgressBar
from vla_robust.data.source import DatasetSource
from vla_robust.data.views import sample_episode
from vla_robust.workflows.align.findings import Sighting

_LOST_FRAMES = 3
"""Of the eight that are read of an episode. Fewer at its end may be a hand that resets the scene."""


def compare(
    name: str,
    reference: Reference,
    dataset: DatasetSource,
    key: str,
    shape: tuple[int, ...],
    tolerance: float,
) -> list[Sighting]:
    """One sighting for each run of episodes that have the camera in one place."""
    runs: list[tuple[Sighting, list[int]]] = []
    for number, frames in _episodes(name, dataset, key):
        seen = _sighting(name, reference, frames, shape, tolerance)
        if runs and _alike(runs[-1][0], seen, tolerance):
            runs[-1][1].append(number)
        else:
            runs.append((seen, [number]))
    return [_about(seen, numbers, _span(numbers)) for seen, numbers in runs]


def changes(
    name: str, reference: Reference, dataset: DatasetSource, key: str, tolerance: float
) -> list[Sighting]:
    """A sighting for each episode that has the camera somewhere else than the episodes before it.

    `reference` is the whole dataset's. It has read only some of the episodes, and all are checked here.
    """
    shape, numbers = dataset.frame_shape(key), list(dataset.episodes)
    # A bump within an episode, which is put right before the next, changes no episode's view.
    runs = compare(name, reference, dataset, key, shape, tolerance)
    strays = [run for run in runs if not run.finding.in_place]
    moves = [*_moves(name, dataset, key, tolerance)] if strays or len(reference.views) > 1 else []
    return moves or strays or [_about(runs[0], numbers, _span(numbers), f"The {name} camera stays in place.")]


def _moves(name: str, dataset: DatasetSource, key: str, tolerance: float) -> Iterator[Sighting]:
    """Each is measured from where the last one ended, so that a drift in small steps adds up."""
    shape, groups = dataset.frame_shape(key), assign(frames for _, frames in _episodes(name, dataset, key))
    home = before = None
    for number, group in zip(dataset.episodes, groups, strict=True):
        is_new, before = group not in (before, home), group
        if not is_new:
            continue
        if home and (earlier := Reference.learn(home.episodes)):
            seen = _sighting(name, earlier, sample_episode(dataset, key, number), shape, tolerance)
            if seen.finding.in_place:
                continue
            yield _about(seen, [number], f"At episode {number}")
        if is_steady(group.episodes[0]):
            home = group


def _episodes(name: str, dataset: DatasetSource, key: str) -> Iterator[tuple[int, np.ndarray]]:
    with ProgressBar(f"Checking the {name} camera", len(dataset.episodes), "episode") as progress:
        for number in dataset.episodes:
            yield number, sample_episode(dataset, key, number)
            progress.advance()


def _sighting(
    name: str, reference: Reference, frames: np.ndarray, shape: tuple[int, ...], tolerance: float
) -> Sighting:
    """The episode's largest move. Frames that cannot be placed count if all are so, or if it ends lost."""
    tracker, sightings, lost = Tracker(reference), [], 0
    for frame in frames:
        tracker.update(resized_to(frame, reference.views[0].frame.shape))
        sightings.append(Sighting.of(name, tracker, frame, shape, tolerance))
        lost = lost + 1 if tracker.placement.lost else 0
    if lost >= _LOST_FRAMES:
        return sightings[-lost]
    return max(sightings, key=lambda each: -1 if each.finding.pixels is None else each.finding.pixels)


def _alike(one: Sighting, other: Sighting, tolerance: float) -> bool:
    if one.finding.directions and other.finding.directions:
        return distance(one.warp, one.frame.shape, other.warp) <= tolerance
    return one.finding.message == other.finding.message


def _about(seen: Sighting, numbers: list[int], when: str, message: str | None = None) -> Sighting:
    message = f"{when}: {message or seen.finding.message}"
    return replace(seen, finding=replace(seen.finding, episodes=numbers, message=message))


def _span(numbers: Sequence[int]) -> str:
    return f"Episodes {numbers[0]} to {numbers[-1]}" if len(numbers) > 1 else f"Episode {numbers[0]}"
