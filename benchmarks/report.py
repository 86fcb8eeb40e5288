"""Times a report over made-up rows, ten times as many as SALT's Table 1 has.

    python -m benchmarks.report [--episodes 2000]

Run it from the root of the checkout. It has 2 policies, 5 methods and 6 faults, and a third of its episodes
fail. Each row has 12 replans, whose latency and gate are traced.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.reporting.synthetic import measured, write_run
from vla_robust.reporting import write_report

REPLANS = 12
AXES = {
    "policies": ("first", "second"),
    "methods": ("frozen", "salt", "self_training", "actmad", "bid"),
    "faults": ("clean", "motion_blur", "gaussian_blur", "zoom_blur", "glass_blur", "fog"),
    "tasks": [f"task {number}" for number in range(10)],
}


def synthetic_run(folder, episodes):
    rng = np.random.default_rng(0)

    def numbers():
        return rng.random(REPLANS).round(4).tolist()

    def outcome(row):
        success, harms = bool(rng.random() < 2 / 3), (rng.random(len(clean)) < 0.1).astype(float).tolist()
        indicators = dict(zip(clean, harms, strict=True))
        return {
            "success": success,
            "progress": 1.0 if success else rng.random(),
            "steps": 8 * REPLANS,
            "indicators": {"episode": indicators, "window": indicators},
            "gaps": [None, *numbers()[1:]],
        }

    def traces(row):
        traced = {"latency": numbers()}
        if row["method"] in ("salt", "self_training"):
            traced |= {"gate_score": numbers(), "gate_open": [0] * 2 + [1] * (REPLANS - 2)}
        return traced

    clean = measured()
    return write_run(folder, outcome, episodes=episodes, traces=traces, **AXES)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--episodes", type=int, default=2000, help="for each policy, method and fault")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run = synthetic_run(Path(scratch, "run"), options.episodes)
        cpu, wall = time.process_time(), time.perf_counter()
        summary = write_report([run], run)
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    rows = len(summary["cells"]) * options.episodes
    print(f"{rows} rows: {cpu:.1f} CPU s, {wall:.1f} s of wall time, {peak:.1f} GB at the peak")


if __name__ == "__main__":
    main()
