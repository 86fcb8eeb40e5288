"""What methods and attacks learn from recorded episodes before they run."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from vla_robust.control import Calibration, Calibrator, Controller
from vla_robust.core.observation import Observation
from vla_robust.core.seeding import keyed_rng
from vla_robust.data.source import DatasetSource
from vla_robust.evaluation.episodes.adversary import PATCH_EPISODES, patch_against
from vla_robust.evaluation.offline.selection import spread_steps
from vla_robust.faults import Fault

PATCH_FRAMES = 10
"""Of each episode. They are held in memory, at the recording's size."""


def calibrate_on(
    dataset: DatasetSource,
    cameras: Mapping[str, str],
    calibrator: Calibrator,
    episodes: int,
    seed: int,
    tick: Callable[[], None],
    among: Collection[int] | None = None,
) -> Calibration:
    """The episodes are drawn at random, each at most once, from the tasks that have the most."""
    by_task, instructions = defaultdict(list), dataset.rows.instructions
    for number in keyed_rng("calibration", seed).permutation([*dataset.episodes]).tolist():
        if among is None or number in among:
            by_task[frozenset(instructions[dataset.episodes[number]])].append(number)
    ranked = sorted(by_task.values(), key=len, reverse=True)
    replans = slice(None, None, calibrator.executed_steps)
    seen = []
    for rank, repeat in calibrator.schedule(len(ranked), episodes):
        if repeat < len(ranked[rank]):
            episode = dataset.episode(ranked[rank][repeat])
            observations = episode.observations(cameras, replans, calibrator.policy.history)
            calibrator.replay(observations, "calibration", seed, episode.number, tick=tick)
            seen.append(episode.digest)
    return calibrator.finish(dataset.fps, seen)


def patch_on(
    dataset: DatasetSource,
    cameras: Mapping[str, str],
    controller: Controller,
    fault: Fault,
    among: Sequence[int],
) -> np.ndarray:
    rng, seen = keyed_rng("patch"), list[Observation]()
    for episode in map(dataset.episode, rng.permutation(among)[:PATCH_EPISODES].tolist()):
        steps = spread_steps(range(len(episode)), PATCH_FRAMES, "patch", episode.number)
        seen += episode.observations(cameras, steps, controller.policy.history)
    return patch_against(controller, seen, fault, rng, lambda: None)
