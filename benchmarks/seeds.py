"""How often a verdict on a recipe is wrong when its training seeds differ, and how often one is right.

    python -m benchmarks.seeds [--draws 1000]

Each seed's checkpoint has a success rate of its own. All run on the same initial states, some of which are
hard for every one. The rival treats the seeds' episodes as those of one checkpoint.
"""

import argparse

import numpy as np
from scipy import special

from vla_robust.metrics.bounded_mean import BoundedMean
from vla_robust.metrics.statistics import ALPHA, compare

SIZES = ((2, 100), (3, 20), (3, 100), (3, 500), (5, 100))
"""Seeds, and initial states."""


def around(rate, spread):
    return lambda rng, seeds: rng.normal(rate, spread, seeds).clip(0, 1)


def collapsing(rng, seeds):
    """One seed in five learns nothing of the fault. The mean is 68%."""
    return np.where(rng.random(seeds) < 0.2, 0.2, 0.8)


EQUAL = {
    "Both recipes 60%, seeds alike": (around(0.6, 0), around(0.6, 0)),
    "Both 60%, seeds ± 5 points": (around(0.6, 0.05), around(0.6, 0.05)),
    "Both 60%, seeds ± 15": (around(0.6, 0.15), around(0.6, 0.15)),
    "One checkpoint at 60%, and a recipe at 60% ± 15": (around(0.6, 0), around(0.6, 0.15)),
    "In both, one seed in five collapses": (collapsing, collapsing),
    "One checkpoint at 68%, and a recipe with that mean that collapses": (around(0.68, 0), collapsing),
}
UNEQUAL = {
    "50% against 70%, seeds ± 3": (around(0.5, 0.03), around(0.7, 0.03)),
    "20% against 80%, seeds ± 5": (around(0.2, 0.05), around(0.8, 0.05)),
}


def clear(case, seeds, states, draws):
    """The shares of draws with a verdict: ours, and the rival's."""
    rng, found = np.random.default_rng([seeds, states]), []
    state, seed = (each.ravel() for each in np.meshgrid(np.arange(states), np.arange(seeds)))
    for _ in range(draws):
        shared = rng.normal(size=states)
        luck = [special.ndtr(0.6 * shared + 0.8 * rng.normal(size=(seeds, states))) for _ in case]
        first, second = (
            (own < rates(rng, seeds)[:, None]).ravel() for own, rates in zip(luck, case, strict=True)
        )
        totals, counts = np.bincount(state, 1.0 * second - first), np.full(states, seeds)
        rival = min(BoundedMean(sign * totals, counts, -1, seeds).p_value(0) for sign in (1, -1)) <= ALPHA / 2
        # Ours is never the surer of the two, and takes much longer.
        found.append([rival and compare(first, second, state, seeds=seed).p <= ALPHA, rival])
    return np.mean(found, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--draws", type=int, default=1000, help="for each case and size")
    draws = parser.parse_args().draws
    for title, cases in (("False verdicts", EQUAL), ("True differences found", UNEQUAL)):
        sizes = " | ".join(f"{seeds} × {states}" for seeds, states in SIZES)
        print(f"\n{title} in %: ours / seeds ignored\n")
        print(f"| Seeds × states | {sizes} |\n|---|{'---:|' * len(SIZES)}")
        for name, case in cases.items():
            cells = (" / ".join(f"{100 * each:.1f}" for each in clear(case, *size, draws)) for size in SIZES)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
