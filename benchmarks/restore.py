"""`restore` and `recipe=robust` against their rivals, in closed loop: the runs, then the tables.

    python -m benchmarks.restore [RUN ...] [--output outputs/restore]
    python -m benchmarks.restore --tables

A RUN is a group (known, new, start, libero) and a column, such as `new_both`, or a pattern such as `start_*`.
By default all are made. The same command resumes.
"""

import argparse
from collections import defaultdict
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

from vla_robust import run_benchmark, run_fit
from vla_robust.envs.libero.config import LiberoConfig
from vla_robust.faults import make_faults
from vla_robust.metrics.statistics import compare, holm
from vla_robust.records.runs import load_run

DEVELOPMENT = [
    *("gaussian_blur:5", "fog:5", "lights_off:5", "motion_blur:7", "zoom_blur:10", "glass_blur:6"),
    *("camera_cover:5", "examples/camera_faults.yaml"),
]
NEW = ["benchmarks/new_faults.yaml"]
FAULTS = [*DEVELOPMENT, *NEW]
ON_LIBERO = ["motion_blur:10", "gaussian_blur:8", "zoom_blur:5", "glass_blur:10", "fog:5"]
RECIPES = {
    "corruptions": {"corruptions": {"faults": ["gaussian_blur", "fog", "lights_off"]}},
    "robust": {},
}
COLUMNS = {
    "frozen": (None, "frozen"),
    "salt": (None, "salt"),
    "anchor": (None, "anchor"),
    "corruptions": ("corruptions", "frozen"),
    "restore": (None, "restore"),
    "robust": ("robust", "frozen"),
    "both": ("robust", "restore"),
}
"""Each column's recipe and method."""
INDICATORS = {
    "non_target_contact": "Non-target contact",
    "fixture_contact": "Fixture contact",
    "displacement": "Displaced",
    "joint_limit": "Joint limit",
    "joint_speed": "Joint speed",
    "sustained_force": "Force",
    "drop": "Drop",
}


def planned(episodes):
    """Each run's name, with its recipe and the arguments of `run_benchmark`."""
    start = {"faults": FAULTS, "schedule": "start", "episodes": max(1, episodes // 10)}
    libero = {
        "policy": "libero_object",
        "env": LiberoConfig(tasks=[3, 8, 9]),
        "episodes": max(1, episodes // 8),
    }
    groups = {
        "known": ([*COLUMNS], {"faults": ["clean", *DEVELOPMENT], "episodes": episodes}),
        "new": ([*COLUMNS], {"faults": NEW, "episodes": episodes}),
        "start": (["frozen", "restore", "robust", "both"], start),
        "libero": (["frozen", "restore"], libero | {"faults": ["clean", *ON_LIBERO]}),
    }
    return {
        f"{group}_{column}": (COLUMNS[column][0], settings | {"methods": [COLUMNS[column][1]]})
        for group, (columns, settings) in groups.items()
        for column in columns
    }


def trained(recipe, output):
    if not (policy := output / f"fit_{recipe}" / "policy").is_dir():
        settings = RECIPES[recipe] | {"trainer": {"precision": "bf16-mixed"}}
        run_fit(recipe, evaluate=False, output=policy.parent, **settings)
    return {"policy": policy, "reference": "tabletop"}


def read_cells(output, group):
    """Column, fault and episode to its row. A column keeps the episodes that it and frozen have in full."""
    cells = {}
    for column in COLUMNS:
        files = sorted((output / f"{group}_{column}").rglob("episodes.jsonl"))  # It may be split by task.
        if files and (cells or column == "frozen"):
            found = defaultdict(dict)
            for row in (row for file in files for row in load_run(file.parent).rows):
                found[row["fault"]][row["task"], row["episode"]] = row
            frozen = cells.get("frozen", found)
            if frozen and (whole := set.intersection(*({*found[name]} & {*frozen[name]} for name in frozen))):
                cells[column] = {name: {key: found[name][key] for key in sorted(whole)} for name in frozen}
    return cells


def line(*cells):
    print(f"| {' | '.join(map(str, cells))} |")


def head(*cells):
    print()
    line(*cells)
    print(f"|---|{'---:|' * (len(cells) - 1)}")


def solved(cells, faults, episodes=None):
    """For each initial state, the share of `faults` under which it was solved."""
    episodes = episodes or cells[faults[0]]
    return np.mean([[cells[fault][key]["success"] for key in episodes] for fault in faults], axis=0)


def paired(cells, column, faults):
    """Frozen's results and the column's, on the column's episodes."""
    return [solved(cells[each], faults, cells[column][faults[0]]) for each in ("frozen", column)]


def print_cells(cells, faults):
    """A cell is marked if it differs from frozen, by Holm's correction over its column."""
    shown = defaultdict(list)
    for column in cells:
        tests = [compare(*paired(cells, column, [fault])) for fault in faults]
        for fault, test, p in zip(faults, tests, holm([test.p for test in tests]), strict=True):
            mark = "" if p >= 0.05 else " ▲" if test.difference > 0 else " ▼"
            shown[fault].append(f"{100 * solved(cells[column], [fault]).mean():.0f}{mark}")
    head("Fault", *cells)
    line("Episodes a cell", *(len(own[faults[0]]) for own in cells.values()))
    for fault in faults:
        line(f"`{fault}`", *shown[fault])


def print_pools(cells, pools, clean):
    """With the share of the lost success that each column wins back, and its gain's 95% interval."""
    head("Faults", "Method", "Episodes", "Success", "Gain", "Won back")
    for name, faults in pools.items():
        for column in cells:
            frozen, ours = paired(cells, column, faults)
            gain = compare(frozen, ours)
            interval = f"{100 * gain.difference:+.1f} [{100 * gain.low:+.0f}, {100 * gain.high:+.0f}]"
            won = f"{gain.difference / max(clean - frozen.mean(), 1e-9):.0%}"
            compared = ("", "") if column == "frozen" else (interval, won)
            line(name, column, len(ours) * len(faults), f"{100 * ours.mean():.1f}", *compared)


def print_indicators(cells, faults):
    head("Method", *INDICATORS.values())
    for column, own in cells.items():
        readings = [row["indicators"]["episode"] for fault in faults for row in own[fault].values()]
        line(column, *(f"{100 * np.mean([each[name] for each in readings]):.1f}" for name in INDICATORS))


def print_tables(output):
    clean = 1.0
    for group in ("known", "new", "start", "libero"):
        if not (cells := read_cells(output, group)):
            continue
        named = {"known": [DEVELOPMENT], "new": [NEW], "start": [DEVELOPMENT, NEW], "libero": [ON_LIBERO]}[
            group
        ]
        pools = [[fault.label for fault in make_faults(entries)] for entries in named]
        faults, frozen = [fault for pool in pools for fault in pool], cells["frozen"]
        if "clean" in frozen:  # The other groups on the tabletop go by the first one's.
            clean = solved(frozen, ["clean"]).mean()
        print(f"\n## {group}")
        for column, own in cells.items():
            pairs = [(row, frozen[fault][key]) for fault in faults for key, row in own[fault].items()]
            if other := sum(ours["onset"] != theirs["onset"] for ours, theirs in pairs):
                print(f"{column} has another onset than frozen in {other} of {len(pairs)} episodes.")
        print_pools(cells, {f"All {len(pool)}": pool for pool in pools}, clean)
        print_cells(cells, ["clean"] * ("clean" in frozen) + faults)
        print_indicators(cells, faults)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="*", default=["*"])
    parser.add_argument("--episodes", type=int, default=100, help="a cell; `start` and `libero` get fewer")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--simulators", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--output", type=Path, default=Path("outputs/restore"))
    parser.add_argument("--tables", action="store_true", help="run nothing")
    options = parser.parse_args()
    every = {} if options.tables else planned(options.episodes)
    common = {name: getattr(options, name) for name in ("batch", "simulators", "device")}
    for name in dict.fromkeys(name for pattern in options.runs for name in every if fnmatch(name, pattern)):
        recipe, settings = every[name]
        policy = trained(recipe, options.output) if recipe else {}
        run_benchmark(**settings, **policy, **common, workers=0, clips=0, output=options.output / name)
    print_tables(options.output)


if __name__ == "__main__":
    main()
