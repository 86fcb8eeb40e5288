"""SALT, DART, their baselines and other remedies on a SmolVLA with pretrained layers: runs, then tables.

    python -m benchmarks.smolvla [STAGE ...] [--output outputs/smolvla]
    python -m benchmarks.smolvla --tables

It trains the policy first if `benchmarks.smolvla_training` has not. By default all stages run, and the same
command resumes.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.stats import wilcoxon

from benchmarks.restore import head, line
from benchmarks.smolvla_training import DEMONSTRATIONS, EXECUTED, train
from vla_robust import run_benchmark, run_fit
from vla_robust.arithmetic import MergeReport, apply_vector, combine_vectors, merge_policies, retain_policy
from vla_robust.callbacks import SALT, UpdateDiagnostic
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.envs.tabletop.tasks import TASKS
from vla_robust.metrics.statistics import compare, holm
from vla_robust.records.row import row_key
from vla_robust.records.runs import load_run, read_traces

TUNING_SEED = 100
CORRUPTIONS = ("motion_blur", "gaussian_blur", "zoom_blur", "glass_blur", "fog")
STATES = 4
"""Of each task, for each corruption. No two corruptions share one, so their episodes are independent."""
RATES = {
    "slow": {"rate": 0.01},
    "paper": {},
    "wide": {"rate": 0.2, "bound": 0.5},
    "widest": {"rate": 0.6, "bound": 1.5},
}
DEMONSTRATED, VIEW = "red_on_tray", "view_small"
HELD_OUT = TabletopConfig([task for task in TASKS if task != DEMONSTRATED])
TRAINER = {"max_steps": 100, "batch_size": 8, "accumulate_grad_batches": 1, "precision": "bf16-mixed"}
BLACKOUTS = {"blackout": (["expert"], 200, 3e-4), "blackout_vlm": (["vlm", "expert"], 800, 1e-4)}
"""What trains, for how many steps, and at what rate."""
BATCHED = {"precision": "bf16", "batch": 8}
"""A fine-tune is stored in fp32, which would take a CPU several times as long."""


class Sweep(UpdateDiagnostic):
    """The one-update diagnostic for each of `RATES`, toward the leftover and toward the oracle's target."""

    def on_encoding(self, controller, replan):
        if not self._oracle.at_onset or replan.leftover is None:
            return
        for name, settings in RATES.items():
            for target in ("leftover", "clean_input"):
                vars(self).update(vars(SALT(gate=False, target=target, **settings)))
                self._start_over()
                super().on_encoding(controller, replan)
                replan.trace[f"{name}_{target}"] = replan.trace.pop("distance_after")
        replan.trace["frozen"] = replan.trace.pop("distance_before")


def evaluate(root, name, policy="policy", **settings):
    """Returns the run's rows. A finished run is not opened again, which would load its policy."""
    output, started = root / "runs" / name, time.process_time()
    if not (output / "episodes.jsonl").exists() or len(load_run(output).rows) < settings["episodes"]:
        common = {"executed_steps": EXECUTED, "clips": 0, "batch": 1, "simulators": 0, "threads": 1}
        run_benchmark(root / policy, output=output, **common | settings)
        print(f"{name} took {time.process_time() - started:.0f} CPU-s", flush=True)
    return load_run(output).rows


def severity(root, corruption):
    """Bisect on ten tuning episodes, for six or seven successes. The paper's policy keeps 61% of its own."""
    low, high, solved = 1, 10, {}
    while low <= high:
        level = (low + high) // 2
        settings = {"faults": [f"{corruption}:{level}"], "episodes": 10, "seed": TUNING_SEED}
        rows = evaluate(root, f"severities/{corruption}_{level}", **settings)
        solved[level] = sum(row["success"] for row in rows)
        if solved[level] in (6, 7):
            break
        low, high = (level + 1, high) if solved[level] > 7 else (low, level - 1)
    return min(solved, key=lambda level: abs(solved[level] - 6.1))


def corrupted(root, group, methods, rounds=range(STATES), **settings):
    """A round has one initial state of each task for each corruption: 25 episodes."""
    labelled = methods if isinstance(methods, dict) else {name: name for name in methods}
    for label, method in labelled.items():
        for place, name in enumerate(CORRUPTIONS):
            evaluate(
                root,
                f"{group}/{label}_{name}_{rounds[0]}",
                methods={label: method},
                faults=[f"{name}:{severity(root, name)}"],
                episodes=len(TASKS) * len(rounds),
                first_state=STATES * place + rounds[0],
                **settings,
            )


def salt(root):
    evaluate(root, "clean/frozen", faults=["clean"], episodes=len(TASKS) * len(CORRUPTIONS) * STATES)
    corrupted(root, "corrupted", ["frozen", "salt"])


def diagnostic(root):
    """The fault begins about halfway through a one-stage task, and the episode ends after that replan."""
    short = {"schedule": "replan:5", "env": TabletopConfig(max_steps=6 * EXECUTED), "seed": TUNING_SEED}
    corrupted(root, "diagnostic", {"frozen": Sweep()}, range(2), **short)


def fitted(root, name, recipe, **settings):
    if not (policy := root / "fits" / name / "policy").is_dir():
        started = time.process_time()
        settings["trainer"] = TRAINER | settings.get("trainer", {})
        run_fit(recipe, root / "policy", evaluate=False, output=policy.parent, **settings)
        print(f"{name} took {time.process_time() - started:.0f} CPU-s", flush=True)
    return policy


def merged(root, name, merge, *inputs, **settings):
    if not (folder := root / "merges" / name).is_dir():
        started = time.process_time()
        merge(root / "policy", *inputs, folder, **settings)
        print(f"{name} took {time.process_time() - started:.0f} CPU-s", flush=True)
    return folder


def halves(root, suffix="", **settings):
    """The fine-tunes on one demonstration in the old view, and on its replay in the new one."""
    shots = {"source": {"domain": "source"}, "target": {"shift": VIEW}}
    return [
        fitted(root, name + suffix, "one_shot", one_shot={"task": DEMONSTRATED} | shot, **settings)
        for name, shot in shots.items()
    ]


def moved(root, name, policy, episodes, **settings):
    settings = {"env": HELD_OUT, **BATCHED} | settings
    evaluate(root, f"dart/{name}", policy, faults=[VIEW], episodes=episodes, **settings)


def dart(root):
    source, target = halves(root)
    moved(root, "frozen", "policy", 64)
    moved(root, "dart", whole := merged(root, "dart", merge_policies, source, target), 64)
    moved(root, "one_shot", target, 20)
    part = merged(root, "dart_without_vision", apply_vector, whole, components=["vlm", "expert"])
    moved(root, "dart_without_vision", part, 32)


def dart_slow(root):
    """At a tenth of the paper's rate. It runs in fp32, since bf16 would round so small a change away."""
    tuned = halves(root, "_slow", optimizer={"lr": 5e-6}, trainer={"max_steps": 40})
    one_stage = TabletopConfig(HELD_OUT.tasks[:3])
    moved(
        root,
        "dart_slow",
        merged(root, "dart_slow", merge_policies, *tuned),
        24,
        env=one_stage,
        precision="fp32",
    )


def dart_fixed_vision(root):
    """The encoder and the connector do not train, since this policy bears no change of them."""
    source, target = halves(root, "_fixed_vision", train=["vlm", "expert"])
    moved(root, "one_shot_fixed_vision", target, 64)
    moved(root, "dart_fixed_vision", merged(root, "dart_fixed_vision", merge_policies, source, target), 64)


def dart_baselines(root):
    source, target = halves(root)
    moved(root, "retain", new := merged(root, "retain", retain_policy, target), 64)
    moved(root, "fla", fitted(root, "fla", "fla", one_shot={"task": DEMONSTRATED, "shift": VIEW}), 64)
    updates = [merged(root, "retain_source", retain_policy, source), new]
    for rule in ("ties", "iso_c", "resm"):
        moved(root, rule, merged(root, rule, combine_vectors, updates, method=rule), 64)


def oracle(root):
    corrupted(root, "corrupted", ["salt_clean_input"])


def rates(root):
    corrupted(root, "corrupted", {"salt_wide": SALT(**RATES["wide"])}, range(1))


def baselines(root):
    corrupted(root, "corrupted", ["self_training"])
    corrupted(root, "corrupted", ["bid"], weak_policy=str(root / "early"))


def actmad(root):
    corrupted(root, "corrupted", ["actmad"])


def blackout(root):
    """The paper finds nearly all of the gain in the VLM. Vision stays as it is."""
    policies, data = {"frozen": "policy"}, {"demonstrations": {"episodes": DEMONSTRATIONS.episodes}}
    for name, (parts, steps, rate) in BLACKOUTS.items():
        settings = {"train": parts, "trainer": {"max_steps": steps}, "optimizer": {"lr": rate}}
        policies[name] = fitted(root, name, "blackout", **settings, **data)
    for name, policy in policies.items():
        evaluate(root, f"blackout/{name}", policy, faults=["blackout_scene"], episodes=100, **BATCHED)


def restore(root):
    corrupted(root, "corrupted", ["restore"])


def ablations(root):
    corrupted(root, "corrupted", ["salt_once", "salt_shuffled", "salt_reset", "salt_skip_onset"])


STAGES = {
    stage.__name__: stage
    for stage in (
        *(salt, diagnostic, oracle, rates, dart, dart_slow, dart_fixed_vision),
        *(dart_baselines, baselines, actmad, blackout, restore, ablations),
    )
}


def read_group(root, group):
    """Each label's rows, with their traces, by fault, task and initial state."""
    cells = defaultdict(dict)
    for file in sorted((root / "runs" / group).glob("*/episodes.jsonl")):
        run = load_run(file.parent)
        traces = read_traces(run)
        for row in run.rows:
            label = row["method"] if group in ("corrupted", "diagnostic") else file.parent.name
            cells[label][row["fault"], row["task"], row["episode"]] = row | {"traces": traces[row_key(row)]}
    return cells


def print_gains(cells, baseline):
    """Each label against the baseline on the episodes that both have, with Holm's correction over them."""
    faults, tests = list(dict.fromkeys(key[0] for key in cells[baseline])), {}
    for label, rows in cells.items():
        keys = [key for key in rows if key in cells[baseline]]
        pairs = ([each[key]["success"] for key in keys] for each in (cells[baseline], rows))
        tests[label] = compare(*pairs, states=[str(key[1:]) for key in keys])
    others = [label for label in tests if label != baseline]
    corrected = dict(zip(others, holm([tests[label].p for label in others]), strict=True))
    head("Method", *(f"`{fault}`" for fault in faults), "Episodes", "Success", "Gain", "p (Holm)")
    for label, test in tests.items():
        solved = [[row["success"] for key, row in cells[label].items() if key[0] == each] for each in faults]
        shown = [f"{100 * test.candidate:.0f}", "", ""]
        if label != baseline:
            shown = [
                f"{100 * test.baseline:.0f} → {shown[0]}",
                f"{100 * test.difference:+.0f} [{100 * test.low:+.0f}, {100 * test.high:+.0f}]",
                f"{corrected[label]:.3f}",
            ]
        line(f"`{label}`", *(f"{sum(each)}/{len(each)}" for each in solved), test.pairs, *shown)


def traced(rows, name):
    values = np.concatenate([row["traces"].get(name, []) for row in rows])
    return values[~np.isnan(values)]


def print_updates(rows):
    began = [row for row in rows if row["fault_began"]]
    delays = np.array(
        [np.append(row["traces"]["gate_open"], 1).argmax() - row["onset"] // EXECUTED for row in began]
    )
    print(
        f"\nOf {len(began)} faults, the gate opened before {sum(delays < 0)} and at the onset of "
        f"{sum(delays == 0)}. The median loss of {len(traced(rows, 'loss'))} updates went from "
        f"{np.median(traced(rows, 'loss')):.3f} to {np.median(traced(rows, 'last_loss')):.3f}."
    )


def print_distances(rows):
    before = traced(rows, "frozen")
    head(
        f"Distance to the clean chunk, {len(before)} episodes", "Median", "Mean", "Nearer in", "p (Wilcoxon)"
    )
    for name in (
        "frozen",
        "leftover_distance",
        *(f"{rate}_{to}" for to in ("leftover", "clean_input") for rate in RATES),
    ):
        after = traced(rows, name)
        test = (
            (f"{np.mean(after < before):.0%}", f"{wilcoxon(before, after).pvalue:.3f}")
            if name != "frozen"
            else ("", "")
        )
        line(name, f"{np.median(after):.3f}", f"{after.mean():.3f}", *test)


def print_tables(root):
    for group in sorted((root / "runs").glob("*")):
        if group.name == "severities" or not (cells := read_group(root, group.name)):
            continue
        print(f"\n## {group.name}")
        if group.name == "diagnostic":
            print_distances(cells["frozen (oracle)"].values())
            continue
        print_gains(cells, "frozen")
        if group.name == "dart" and "dart" in cells:
            report = MergeReport.read(root / "merges" / "dart")
            gamma = np.mean([layer.gamma for layer in report.layers.values()])
            print(f"\nDART's mean γ is {gamma:.2f}, and {report.bf16_survival:.0%} of it survives in bf16.")
        if group.name == "corrupted" and "salt" in cells:
            print_updates(cells["salt"].values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stages", nargs="*", choices=STAGES, metavar="STAGE", help=", ".join(STAGES))
    parser.add_argument("--output", type=Path, default=Path("outputs/smolvla"))
    parser.add_argument("--tables", action="store_true", help="run nothing")
    options = parser.parse_args()
    if not options.tables:
        train(options.output)
        for name in options.stages or STAGES:
            STAGES[name](options.output)
    print_tables(options.output)


if __name__ == "__main__":
    main()
