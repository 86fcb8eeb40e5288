"""The stopping rule with a look after every pair: how often it is wrong, and how many trials it saves.

    python -m benchmarks.stopping [--draws 4000]

A trial meets three sub-goals in turn, worth 0.3, 0.3 and 0.4. The fixed sheets are the report's own tests,
with the fewest pairs that give them the rule's power.
"""

import argparse
from bisect import bisect_left

import numpy as np

from vla_robust.metrics.betting import log_wealth
from vla_robust.metrics.bounded_mean import BoundedMean
from vla_robust.metrics.statistics import ALPHA
from vla_robust.records.manifest import MARGIN

PROGRESS = np.array([0, 0.3, 0.6, 1])
BETTER, WORSE, SAME = 1, 2, 3


def evenly(success):
    """The chance of each level of progress, if each sub-goal is as hard as the others."""
    reached = success ** (np.arange(4) / 3)
    return reached - [*reached[1:], 0]


def failing_at(level, success):
    return np.eye(4)[level] * (1 - success) + np.eye(4)[3] * success


def draw(rng, baseline, candidate, shape):
    """Each pair's difference in progress and in success."""
    first, second = (rng.choice(4, shape, p=chances) for chances in (baseline, candidate))
    return PROGRESS[second] - PROGRESS[first], 1.0 * (second == 3) - (first == 3)


def verdicts(differences, margin=MARGIN):
    """What `advise` says after each pair, for (draws, pairs) at once. 0 is to go on."""

    def above(values, mean):
        parts = np.array_split((values - mean) / (mean + 1), -(-values.size // 50_000))
        return np.concatenate([log_wealth(part, running=True) for part in parts]) >= np.log(2 / ALPHA)

    same = above(differences, -margin) & above(-differences, -margin)
    return np.select([above(differences, 0), above(-differences, 0), same], [BETTER, WORSE, SAME], 0)


def first_verdicts(said):
    """Each draw's first verdict, and the pairs that it took."""
    stops = np.where(said.any(axis=1), (said > 0).argmax(axis=1), said.shape[1] - 1)
    return said[np.arange(len(said)), stops], stops + 1


def fixed_verdicts(differences):
    """Gaffke's test, which for yes-or-no outcomes is McNemar's. True where the candidate is better."""
    ones = np.ones(differences.shape[1])
    return np.array([BoundedMean(each, ones, -1, 1).p_value(0) <= ALPHA / 2 for each in differences])


def fixed_size(differences, power):
    sizes = range(1, differences.shape[1] + 1)
    return 1 + bisect_left(
        sizes, True, key=lambda size: fixed_verdicts(differences[:, :size]).mean() >= power
    )


EQUAL = {
    "Both 50%": (evenly(0.5), evenly(0.5)),
    "Both 90%": (evenly(0.9), evenly(0.9)),
    "Both 50%, with no sub-goals": (failing_at(0, 0.5), failing_at(0, 0.5)),
    "Equal progress: near misses against rare failures at the start": (
        failing_at(2, 0.5),
        failing_at(0, 0.8),
    ),
}
AT_THE_MARGIN = {
    "50% against 60%, with no sub-goals": (failing_at(0, 0.5), failing_at(0, 0.6)),
    "90% against 100%, with no sub-goals": (failing_at(0, 0.9), failing_at(0, 1)),
    "Near misses in 25% against none": (failing_at(2, 0.75), failing_at(2, 1)),
}
UNEQUAL = {
    "60% against 90%": (evenly(0.6), evenly(0.9), 100),
    "60% against 90%, on a shorter sheet": (evenly(0.6), evenly(0.9), 60),
    "60% against 90%, with no sub-goals": (failing_at(0, 0.6), failing_at(0, 0.9), 100),
    "60% against 90%, failing only at the last sub-goal": (failing_at(2, 0.6), failing_at(2, 0.9), 100),
    "30% against 80%": (evenly(0.3), evenly(0.8), 50),
    "60% against 75%": (evenly(0.6), evenly(0.75), 100),
}


def print_errors(draws, rng):
    print(
        "\nFalse verdicts, in %\n\n| Case | Within 20 pairs | 100 | 500 | 100, or the fixed test at the end |"
    )
    print("|---|---:|---:|---:|---:|")
    for name, arms in (EQUAL | AT_THE_MARGIN).items():
        differences = draw(rng, *arms, (draws, 500))[0]
        wrong = np.isin(verdicts(differences), (BETTER, WORSE) if name in EQUAL else (WORSE, SAME))
        ever = [wrong[:, :size].any(axis=1) for size in (20, 100, 500)]
        either = ever[1] | fixed_verdicts(-differences[:, :100])
        either |= fixed_verdicts(differences[:, :100]) if name in EQUAL else False
        print(f"| {name} | {' | '.join(f'{100 * each.mean():.1f}' for each in (*ever, either))} |")


def print_savings(draws, rng):
    print("\n| Success | Most pairs | Power % | Mean pairs | Fixed, on success | Fixed, on progress |")
    print("|---|---:|---:|---:|---:|---:|")
    for name, (*arms, most) in UNEQUAL.items():
        progress, success = draw(rng, *arms, (draws, 2 * most))
        said, pairs = first_verdicts(verdicts(progress[:, :most]))
        power = (said == BETTER).mean()
        sizes = [fixed_size(each, power) for each in (success, progress)]
        fixed = " | ".join(f"{size} ({100 * (pairs.mean() / size - 1):+.0f}%)" for size in sizes)
        print(f"| {name} | {most} | {100 * power:.1f} | {pairs.mean():.1f} | {fixed} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--draws", type=int, default=4000, help="for each case")
    draws = parser.parse_args().draws
    print_errors(draws, np.random.default_rng(0))
    print_savings(draws, np.random.default_rng(1))


if __name__ == "__main__":
    main()
