"""Which episodes of a recording are replayed, calibrated on or held out, and at which steps."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import zip_longest

from vla_robust.core.numbers import whole_number
from vla_robust.core.seeding import keyed_rng
from vla_robust.data.source import DatasetSource
from vla_robust.errors import InputError
from vla_robust.evaluation.settings import CalibrationSettings
from vla_robust.faults import Fault
from vla_robust.faults.effects import Delay, Freeze

EPISODES, FRAMES = 10, 10
"""The defaults: so many episodes, and of each so many replans."""
FEWEST_TO_CALIBRATE, MOST_SPARE = 3, 200


def task_of(dataset: DatasetSource, number: int) -> str:
    return dataset.rows.instructions[dataset.episodes[number].start]


def by_task(dataset: DatasetSource) -> list[list[int]]:
    """Each task's episodes, in an order that is random but always the same."""
    dataset.fetch()
    tasks = defaultdict(list)
    for number in keyed_rng("replay").permutation([*dataset.episodes]).tolist():
        tasks[task_of(dataset, number)].append(number)
    return [*tasks.values()]


def in_turn(groups: Sequence[Sequence[int]]) -> list[int]:
    return [number for row in zip_longest(*groups) for number in row if number is not None]


def choose_episodes(
    dataset: DatasetSource,
    count: int | None,
    named: Sequence[int] | None,
    calibrates: bool,
    calibrated: Collection[str] = (),
) -> tuple[list[int], list[int]]:
    """Those to evaluate, and others to calibrate on. A shorter run is the start of a longer one.

    Args:
        calibrates: whether some must be left to calibrate on.
        calibrated: the digests of the episodes that a given calibration has seen, which are never evaluated.
    """
    order = in_turn(tasks := by_task(dataset))
    fresh = [n for n in order if not (calibrated and dataset.episode(n).digest in calibrated)]
    if named is not None:
        named = list(dict.fromkeys(whole_number("An episode's number", each, 0) for each in named))
        _check_named(dataset, named, fresh)
    elif not fresh:
        raise InputError(
            f"The calibration has seen every episode of {dataset}, and a method would look too good on them. "
            "Leave `calibration` out, and the run calibrates on episodes that it does not evaluate."
        )
    pool = named or fresh
    if count is None:
        room = len(order) - max(FEWEST_TO_CALIBRATE, len(order) // 2) if calibrates else len(pool)
        count = len(pool) if named else max(1, min(EPISODES, room))
    if count > len(pool):
        which = (
            "in data_episodes"
            if named
            else f"in {dataset}" + " that the calibration has not seen" * (len(fresh) < len(order))
        )
        raise InputError(f"episodes={count} is more than the {len(pool)} {which}. Ask for at most that many.")
    chosen = pool[:count]
    # From the far end of each task, so that they stay the same while a run grows.
    each = math.ceil(CalibrationSettings.episodes / min(len(tasks), 5))
    others = in_turn([[n for n in reversed(task) if n not in chosen][:each] for task in tasks])[:MOST_SPARE]
    if calibrates and len(others) < FEWEST_TO_CALIBRATE:
        raise InputError(
            f"The methods calibrate on {FEWEST_TO_CALIBRATE} or more episodes that are not evaluated, and "
            f"evaluating {count} of the {len(order)} in {dataset} leaves {len(others)}. Evaluate fewer, "
            "record more, or give the `calibration` of another recording."
        )
    return chosen, sorted(others)


def _check_named(dataset: DatasetSource, named: Sequence[int], fresh: Collection[int]) -> None:
    if not named:
        raise InputError("data_episodes=[] names no episode. Give their numbers, or leave it out.")
    dataset.check_episodes(named)
    if seen := [number for number in named if number not in fresh]:
        raise InputError(
            f"The calibration has seen episode {seen[0]}, and a method would look too good on it. Name "
            "others in data_episodes, or leave `calibration` out."
        )


def replan_steps(length: int, executed_steps: int) -> range:
    """Those whose executed actions the recording covers, and at least the first."""
    return range(0, max(length - executed_steps, 0) + 1, executed_steps)


def spread_steps(replans: range, count: int, *key: int | str) -> list[int]:
    """One from each of `count` equal parts. It is drawn, since a fixed stride could miss every grasp."""
    count, rng = min(count, len(replans)), keyed_rng(*key, "frames")
    ends = [len(replans) * part // count for part in range(count + 1)]
    return [replans[rng.integers(ends[part], ends[part + 1])] for part in range(count)]


def measured_steps(
    fault: Fault, onset: int | None, replans: range, spread: Sequence[int]
) -> dict[int, float]:
    """Each with the share of the episode that it stands for. There are none if the fault never begins.

    Each side of the onset gets at least one. A spread could miss a fault that comes and goes, so that one
    gets every replan from its onset on.
    """
    stale = fault.effects and not fault.bias and all(isinstance(e, Freeze | Delay) for e in fault.effects)
    if stale and len(replans) == 1:  # There is no older frame than the first.
        return {}
    before, since = ([step for step in replans if (step >= (onset or 0)) == side] for side in (False, True))
    brief = fault.schedule and fault.schedule.course in ("temporary", "bursts")
    shares: dict[int, float] = {}
    for side in (before, since) if since else ():
        steps = side if brief and side is since else sorted({*side} & {*spread}) or side[len(side) // 2 :][:1]
        shares |= {step: len(side) / len(replans) / len(steps) for step in steps}
    return shares
