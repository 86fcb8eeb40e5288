"""Faults and remedies on the policies that `lerobot_training.py` put in FOLDER: the runs, then the tables.

    python benchmarks/lerobot_policies.py outputs/lerobot --device cuda --batch 32
    python benchmarks/lerobot_policies.py outputs/lerobot --parts act_faults diffusion_pgd  # only these
    python benchmarks/lerobot_policies.py outputs/lerobot --parts                           # only the tables

The same command resumes, and different parts can run side by side. `tabletop` is the built-in policy, on
ACT's task and initial states.
"""

import argparse
import os
from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1")

import numpy as np

from vla_robust import run_benchmark, run_fit
from vla_robust.envs.base import EnvConfig
from vla_robust.envs.pusht.config import PushTConfig
from vla_robust.envs.recording import Recording, cached_demonstrations
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.metrics.statistics import compare, verdicts
from vla_robust.records.runs import load_run

REMEDIED = [
    "clean",
    "gaussian_blur:5",
    "motion_blur:7",
    "glass_blur:6",
    "fog:5",
    "lights_off:5",
    "camera_cover:5",
]
DEAD = ["blackout_each", "freeze_each"]
MILDER = ["gaussian_blur:2", "fog:2", "lights_off:2", "sensor_noise:10", "delay_each:2"]
FAULTS = [*REMEDIED, "zoom_blur:10", "sensor_noise:40", *MILDER, "delay_each:8", *DEAD]
ENSEMBLES = ["mean_ensemble", "median_ensemble", "medoid_ensemble"]
ENSEMBLE_STRIDE, BURSTS, PGD = 2, (2, 3), "pgd:10"
RECIPES, REMEDIES = ("finetune", "blackout"), ("anchor", "restore")
EXPERIMENTS = ("faults", *REMEDIES, "blackout", "blank", "pgd")

Cells = dict[tuple[str, str], dict[int, dict]]
"""The rows, by method (or recipe) and fault, and then by initial state."""


@dataclass(frozen=True)
class Subject:
    env: EnvConfig
    own_faults: tuple[str, ...]
    blank: str
    period: int
    """Of the bursts: the fewest chunks that cover a step."""


ON_THE_TABLETOP = Subject(
    TabletopConfig(tasks=["red_on_tray"]), ("view_small",), "blackout_scene+blackout_wrist", 8
)
SUBJECTS = {
    "diffusion": Subject(
        PushTConfig(), ("motion_blur:3", "zoom_blur:5", "glass_blur:1", "turn:1"), "blackout_scene", 7
    ),
    "act": ON_THE_TABLETOP,
    "tabletop": ON_THE_TABLETOP,
}
PARTS = [f"{name}_{experiment}" for experiment, name in product(EXPERIMENTS, SUBJECTS)]


def fine_tuned(name: str, policy: str | Path, arguments: argparse.Namespace) -> dict[str, Path]:
    """By each recipe, on the same batches. PushT needs more precision than bf16 has."""
    data = cached_demonstrations(SUBJECTS[name].env, Recording(episodes=arguments.demonstrations))
    trainer = {"max_steps": arguments.steps, "batch_size": min(64, arguments.steps), "precision": "32-true"}
    trainer["accelerator"] = arguments.device
    settings = {"evaluate": False, "trainer": trainer, "optimizer": {"lr": 2e-4}}
    return {
        recipe: run_fit(recipe, policy, data, output=arguments.folder / f"{name}_{recipe}", **settings)
        for recipe in RECIPES
    }


def run_part(part: str, arguments: argparse.Namespace) -> None:
    name, experiment = part.split("_")
    subject, policy = SUBJECTS[name], name if name == "tabletop" else arguments.folder / name

    def in_bursts(fault: str) -> list[str]:
        return [f"{fault}@bursts:{count}:{subject.period}" for count in BURSTS]

    settings = {
        "faults": {"faults": [*FAULTS, *subject.own_faults]},
        **{remedy: {"faults": REMEDIED, "methods": [remedy]} for remedy in REMEDIES},
        "blackout": {"faults": ["clean", *DEAD]},
        "blank": {"faults": ["clean", *in_bursts(subject.blank)], "methods": ENSEMBLES},
        "pgd": {"faults": in_bursts(PGD), "methods": ENSEMBLES},
    }[experiment]
    if experiment in ("blank", "pgd"):
        settings["executed_steps"] = ENSEMBLE_STRIDE
    settings |= {
        key: getattr(arguments, key) for key in ("episodes", "device", "batch", "workers", "simulators")
    }
    policies = fine_tuned(name, policy, arguments) if experiment == "blackout" else policy
    run_benchmark(policies, subject.env, output=arguments.runs / part, clips=0, **settings)


def read_cells(runs: Path, name: str, *experiments: str) -> Cells:
    cells: Cells = defaultdict(dict)
    for folder in (runs / f"{name}_{experiment}" for experiment in experiments):
        if (folder / "episodes.jsonl").exists():
            for row in load_run(folder).rows:
                variant = row["policy"] if row["policy"] in RECIPES else row["method"]
                cells[variant, row["fault"]][row["episode"]] = row
    return dict(cells)


def print_table(title: str, cells: Cells, variants: list[str], faults: list[str] | None = None) -> None:
    """Against the first variant, or against `clean` if there is one variant. Holm's family is the table.

    In an unfinished run, a line has the initial states that all of its cells have.
    """
    lines, tests = {}, {}
    for fault in faults or dict.fromkeys(fault for _, fault in cells):
        baseline = variants[0], fault if variants[1:] else "clean"
        keys = [(variant, fault) for variant in variants if (variant, fault) in cells]
        if not (keys and baseline in cells):
            continue
        states = sorted(set(cells[baseline]).intersection(*(cells[key] for key in keys)))
        if states:
            lines[fault] = states
            outcomes = {key: [cells[key][state]["success"] for state in states] for key in (baseline, *keys)}
            tests |= {key: compare(outcomes[baseline], outcomes[key]) for key in keys if key != baseline}
    if not lines:
        return
    judged = dict(zip(tests, verdicts(list(tests.values()), [True] * len(tests)), strict=True))

    def entry(key: tuple[str, str]) -> str:
        if key not in cells:
            return ""
        rows = [cells[key][state] for state in lines[key[1]]]
        success, progress = (100 * np.mean([row[name] for row in rows]) for name in ("success", "progress"))
        text = f"{success:.0f} ({progress:.0f})"
        if test := tests.get(key):
            text += f" {100 * test.difference:+.0f} [{100 * test.low:+.0f}, {100 * test.high:+.0f}]"
            text += {"better": " ↑", "worse": " ↓", "unclear": ""}[judged[key][1]]
        return text

    print(f"\n{title}\n\n| Fault | Episodes | {' | '.join(variants)} |\n|---|{'---:|' * (len(variants) + 1)}")
    for fault, states in lines.items():
        print(f"| `{fault}` | {len(states)} | {' | '.join(entry((each, fault)) for each in variants)} |")


def print_tables(runs: Path) -> None:
    print("Success in %, (progress in %), and the change in success with its 95% interval.")
    for name in SUBJECTS:
        cells = read_cells(runs, name, "faults", *REMEDIES)
        print_table(f"{name}: faults", cells, ["frozen"])
        print_table(f"{name}: remedies", cells, ["frozen", *REMEDIES], REMEDIED)
        print_table(f"{name}: blackout training", read_cells(runs, name, "blackout"), list(RECIPES))
        print_table(f"{name}: ensembles", read_cells(runs, name, "blank", "pgd"), ENSEMBLES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS, metavar="POLICY_EXPERIMENT")
    parser.add_argument("--runs", type=Path, help="where the evaluations go; by default FOLDER/runs")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch", type=int, default=8, help="episodes in one call of the policy")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--simulators", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--steps", type=int, default=600, help="of blackout training and of its control")
    parser.add_argument("--demonstrations", type=int, default=120, help="for that training")
    arguments = parser.parse_args()
    arguments.runs = arguments.runs or arguments.folder / "runs"
    for part in arguments.parts:
        run_part(part, arguments)
    print_tables(arguments.runs)


if __name__ == "__main__":
    main()
