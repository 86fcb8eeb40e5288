"""Tells models apart by their answers to fixed observations, since neither protocol names the weights."""

from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np
from scipy.spatial.distance import cdist

from vla_robust.core.observation import Observation
from vla_robust.core.seeding import keyed_rng

REPEATS, PROBES, ENTRIES = 8, 2, 48
INSTRUCTION = "pick up the object"
ROUNDING = 1e-4
"""Of an answer's size: what the order of a GPU's sums may change."""
FALSE_ALARMS = 1e-3
"""How often a server that samples is taken for another."""


def probes(frame_shapes: Mapping[str, tuple[int, int, int]], state_dim: int) -> Iterator[Observation]:
    """Coloured squares, since a vision encoder would average fine noise away."""
    for number in range(PROBES):
        frames = {}
        for name, (height, width, _) in frame_shapes.items():
            squares = keyed_rng("probe", number, name).integers(0, 256, (6, 6, 3), np.uint8)
            frames[name] = squares[np.arange(height) * 6 // height][:, np.arange(width) * 6 // width]
        state = keyed_rng("probe", number).uniform(0.05, 0.3, state_dim).astype(np.float32)
        yield Observation(state, frames, INSTRUCTION)


def sampled(chunk: np.ndarray) -> list[float]:
    """Its first action, and entries from all over it."""
    places = {*range(chunk.shape[1]), *np.linspace(0, chunk.size - 1, ENTRIES).astype(int).tolist()}
    return [float(f"{value:.7g}") for value in chunk.ravel()[sorted(places)]]


def repeats(answers: np.ndarray) -> bool:
    """Whether the rows of `answers`, one for each time that the probes were sent, are all alike."""
    return bool(np.ptp(answers, axis=0).max() <= ROUNDING * abs(answers).max())


def same_model(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether the rows of both are alike, or pass an exact permutation test of their energy distance."""
    if first.shape != second.shape:
        return False
    if repeats(both := np.concatenate([first, second])):
        return True
    signs = -np.ones((1, len(both))).repeat(len(splits := [*combinations(range(len(both)), len(first))]), 0)
    np.put_along_axis(signs, np.array(splits), 1, axis=1)
    energies = -((signs @ cdist(both, both)) * signs).sum(axis=1)  # The first split is the true one.
    return bool((energies >= energies[0] * (1 - 1e-9)).mean() > FALSE_ALARMS)
