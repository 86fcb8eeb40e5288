"""Paired comparisons between cells: a policy and method against the baseline, and a fault against clean."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from vla_robust.metrics.indicators import INDICATORS, UNSAFE_SUCCESS, sheet_event
from vla_robust.metrics.statistics import ALPHA, Paired, compare, recovered_fraction, verdicts
from vla_robust.reporting.cells import SCOPES, Cell, by_seed
from vla_robust.reporting.effort import Effort, did_less
from vla_robust.reporting.findings import WITHHELD
from vla_robust.reporting.results import Arm, Episode

SHOWN = INDICATORS | {"unsafe_success": UNSAFE_SUCCESS}
_OFTEN = 0.25
"""The candidate does less if it does so in this share of the pairs more than its partner."""


@dataclass(frozen=True)
class Match:
    """The episodes that two cells share."""

    baseline: Cell
    candidate: Cell
    episodes: list[Episode]
    """With the training seed of whichever side has several."""
    first: np.ndarray
    """Each episode's place in `baseline`."""
    second: np.ndarray


def match(baseline: Cell, candidate: Cell) -> Match:
    """Pair by task, initial state, seed, settled state and E, and under one fault by its schedule too."""
    same_steps = baseline.arm.settings["executed_steps"] == candidate.arm.settings["executed_steps"]
    pairs: list[tuple[Episode, int, int]] = []
    seeds = seed_pairs(baseline.arm, baseline.seeds, candidate.arm, candidate.seeds)
    for theirs, own in seeds if same_steps else ():
        found = [
            ((*key[:-1], own or theirs), baseline.index[partner], place)
            for key, place in candidate.index.items()
            if key[-1] == own and (partner := (*key[:-1], theirs)) in baseline.index
        ]
        alike = [
            (key, i, j)
            for key, i, j in found
            if baseline.condition is not candidate.condition
            or baseline.rows[i]["schedule_key"] == candidate.rows[j]["schedule_key"]
        ]
        # A seed may have had onsets of its own. Those that agree by chance would be a biased sample.
        pairs += alike if theirs == own or len(alike) == len(found) else []
    first, second = (np.array([pair[side] for pair in pairs], int) for side in (1, 2))
    return Match(baseline, candidate, [pair[0] for pair in pairs], first, second)


def seed_pairs(
    baseline: Arm, theirs: Sequence[str], candidate: Arm, own: Sequence[str]
) -> list[tuple[str, str]]:
    """A seed meets itself, or the one checkpoint on the other side. Two recipes may have other seeds."""
    if not baseline.seeds or not candidate.seeds:
        return list(product(theirs, own))
    shared = [seed for seed in own if seed in theirs]
    rest = ([seed for seed in seeds if seed not in shared] for seeds in (theirs, own))
    one_recipe = baseline.settings["policy"] == candidate.settings["policy"]
    return [(seed, seed) for seed in shared] + ([] if one_recipe else list(zip(*rest, strict=False)))


def contrast(matches: Sequence[Match]) -> dict[str, Any]:
    """Success, progress and every indicator, candidate minus baseline, over all pairs of `matches`."""
    numbers: dict[tuple[str, int | str], int] = {}
    states = np.array([numbers.setdefault(key[:2], len(numbers)) for m in matches for key in m.episodes])
    seeds = [key[-1] for m in matches for key in m.episodes]
    several = np.unique(seeds, return_inverse=True)[1] if any(seeds) else None
    tested = partial(compare, states=states, seeds=several, anytime=matches[0].candidate.anytime)
    theirs = Effort([m.baseline.rows[place] for m in matches for place in m.first])
    own = Effort([m.candidate.rows[place] for m in matches for place in m.second])
    less, more = did_less(own, theirs), did_less(theirs, own)
    indicators: dict[str, dict[str, Paired | None]] = {scope: {} for scope in SCOPES}
    earned: dict[tuple[str, str], Paired | None] = {}
    for scope in SCOPES:
        first = np.concatenate([m.baseline.indicators[scope][m.first] for m in matches])
        second = np.concatenate([m.candidate.indicators[scope][m.second] for m in matches])
        if scope == "window":
            second[~np.concatenate([_windows_align(m) for m in matches])] = np.nan
        for name, before, after in zip(matches[0].baseline.names, first.T, second.T, strict=True):
            kind = SHOWN.get(name) or sheet_event(name)
            paired = indicators[scope][name] = tested(before, after, bounds=(0, kind.most))
            if kind.harm and paired and paired.high < 0:
                # Idle steps lengthen an episode, and so thin out a share of its steps.
                thinned = np.fmax(own.steps / theirs.steps, 1) if scope == "episode" else 1
                counted = np.where(less[scope], np.inf, after * (thinned if kind.share_of_steps else 1))
                earned[scope, name] = tested(before, np.minimum(counted, np.maximum(before, after)))
    progress = tested(theirs.progress, own.progress)
    often = any(less[scope].mean() - more[scope].mean() >= _OFTEN for scope in SCOPES)
    measured = progress or any(indicators["episode"].values())
    gained = 1.0 * own.success - theirs.success
    return {
        "success": tested(theirs.success, own.success),
        "states": len(numbers),
        "spread": float(np.std(np.bincount(states, gained) / np.bincount(states))),
        "seeds": by_seed(gained, seeds, list(dict.fromkeys(seeds)), "difference"),
        "progress": progress,
        "does_less": (often or bool(progress and progress.high < 0)) if measured else None,
        "indicators": indicators,
        "earned": earned,
    }


def judge(contrasts: Sequence[dict[str, Any]]) -> None:
    """Replace each `Paired` in one table by its summary entry, with a Holm-adjusted p-value and a verdict.

    The table's successes are one family, its progress another, and all its indicators a third.
    """
    for name in ("success", "progress"):
        _judge_family([(entry, name, True) for entry in contrasts])
    level = _judge_family(
        [
            (entry["indicators"][scope], name, False if (SHOWN.get(name) or sheet_event(name)).harm else None)
            for entry in contrasts
            for scope in SCOPES
            for name in entry["indicators"][scope]
        ]
    )
    for entry in contrasts:
        # The same comparisons, with no credit for a pair in which the candidate did less.
        for (scope, name), earned in entry.pop("earned").items():
            judged = entry["indicators"][scope][name]
            if judged["verdict"] == "better" and not (earned.high < 0 and earned.p <= level):
                judged["verdict"] = WITHHELD


def _judge_family(family: Sequence[tuple[dict[str, Any], str, bool | None]]) -> float:
    """Returns the level at which Holm's procedure made its last rejection."""
    tested = [(owner, name, direction) for owner, name, direction in family if owner[name]]
    judged = verdicts([owner[name] for owner, name, _ in tested], [slot[2] for slot in tested])
    for (owner, name, _), (p_holm, verdict) in zip(tested, judged, strict=True):
        figures = {key: value if math.isfinite(value) else None for key, value in asdict(owner[name]).items()}
        owner[name] = figures | {"p_holm": p_holm, "verdict": verdict}
    return ALPHA / (1 + sum(p_holm > ALPHA for p_holm, _ in judged))


def recovered(matches: Sequence[Match], clean: Cell | None) -> float | None:
    """The share of the baseline's loss that the candidate wins back, on episodes that `clean` has too.

    None unless that loss is clear of zero: a ratio to noise can take any value.
    """
    shared = [
        (str(keys[i][:2]), clean.success[clean.index[keys[i]]], m.baseline.success[i], m.candidate.success[j])
        for m in matches
        if clean and not m.baseline.condition.clean and (keys := list(m.baseline.index))
        for i, j in zip(m.first, m.second, strict=True)
        if keys[i] in clean.index
    ]
    if not shared:
        return None
    states, unharmed, faulted, defended = zip(*shared, strict=True)
    loss = compare(unharmed, faulted, states, anytime=matches[0].baseline.anytime)
    if loss is None or loss.high >= 0:
        return None
    return recovered_fraction(loss.baseline, loss.candidate, float(np.mean(defended)))


def _windows_align(match: Match) -> np.ndarray:
    """A clean window starts at step 0. Beside a later onset it would show another phase of the task."""
    if match.baseline.condition is match.candidate.condition:
        return np.ones(len(match.episodes), bool)
    return np.array([match.candidate.rows[place]["onset"] == 0 for place in match.second], bool)
