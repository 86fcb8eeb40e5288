"""Does the shift on a recording rank faults and remedies as the simulator does? The runs, then the tables.

    python benchmarks/offline.py outputs/offline --trained outputs/lerobot --device cuda
    python benchmarks/offline.py outputs/offline --parts tabletop_replay  # only this
    python benchmarks/offline.py outputs/offline --parts --runs outputs/*/  # only the tables
    python benchmarks/offline.py outputs/offline --speed POLICY DATASET  # against the policy's own time

`--trained` is the folder of `lerobot_training.py`. Closed-loop cells that one of `--runs` has already are
not run again. They are found by the policy's hash and the fault's settings, whatever their labels.
"""

import argparse
import json
import os
import tempfile
import time
from collections import defaultdict
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from unittest.mock import patch

os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
from scipy import stats

from vla_robust import run_benchmark
from vla_robust.envs.base import EnvConfig
from vla_robust.envs.libero.config import LiberoConfig
from vla_robust.envs.pusht.config import PushTConfig
from vla_robust.envs.recording import Recording, record
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.evaluation.episodes.batching import Batcher
from vla_robust.evaluation.offline import run as replaying
from vla_robust.faults import make_faults
from vla_robust.policies import Policy, describe_policy
from vla_robust.records.runs import Run, load_run

FROZEN, REMEDIES, NEAR = "frozen", ("anchor", "restore"), 0.05
SHARED = "gaussian_blur:5 fog:2 fog:5 lights_off:2 lights_off:5 camera_cover:5 sensor_noise:40"
GRID = f"{SHARED} gaussian_blur:2 motion_blur:7 zoom_blur:10 glass_blur:6 sensor_noise:10"
ON_LIBERO = "motion_blur:10 gaussian_blur:8 zoom_blur:5 glass_blur:10"
HARSH = "gaussian_blur:5 motion_blur:7 glass_blur:6 fog:5 lights_off:5 camera_cover:5"
DEAD = ["blackout_each", "freeze_each", "delay_each:2", "delay_each:8"]


@dataclass(frozen=True)
class Subject:
    env: EnvConfig
    corruptions: str
    remedied: str
    """The remedies run under these. None of them is meant for the `DEAD` cameras."""
    remedies: tuple[str, ...] = REMEDIES
    recorded: int = 40
    replayed: int = 20
    simulated: int = 100
    extra_steps: int = 0
    """As in the demonstrations that the policy was trained on."""


SUBJECTS = {
    "tabletop": Subject(TabletopConfig(), GRID, f"{HARSH} zoom_blur:10"),
    "libero_object": Subject(
        LiberoConfig(tasks=[3, 8, 9]),
        f"{SHARED} {ON_LIBERO}",
        f"{ON_LIBERO} fog:5",
        remedies=("restore",),
        recorded=9,
        replayed=6,
        simulated=6,
    ),
    "act": Subject(TabletopConfig(tasks=["red_on_tray"]), GRID, HARSH, extra_steps=12),
    "diffusion": Subject(
        PushTConfig(), f"{GRID} motion_blur:3 zoom_blur:5 glass_blur:1 turn:1", HARSH, ("anchor",)
    ),
}
PARTS = [f"{name}_{kind}" for name, kind in product(SUBJECTS, ("replay", "loop"))]
Cells = dict[tuple[str, str], dict]
"""By method and by the fault's `identity`, each episode's result."""


def identity(settings: dict, cameras: dict[str, str]) -> str:
    """A simulator and a recording may name a camera differently, so the policy's key stands for it."""
    effects = sorted(
        json.dumps(each | {"camera": cameras.get(each["camera"])}, sort_keys=True)
        for each in settings["effects"]
    )
    return json.dumps(settings | {"effects": effects}, sort_keys=True)


def simulated_cells(runs: list[Run], policy: str, env: EnvConfig) -> Cells:
    cells: Cells = defaultdict(dict)
    for run in runs:
        settings, spec = run.settings, env.describe()
        if (settings["env"]["config"], settings["executed_steps"]) != (asdict(env), spec.executed_steps):
            continue
        for row in run.rows:
            if (described := settings["policies"][row["policy"]])["hash"] == policy:
                fault = identity(settings["faults"][row["fault"]], described["cameras"])
                cells[row["method"], fault][row["task"], row["episode"], row["seed"]] = row["success"]
    return dict(cells)


def replayed_cells(runs: list[Run]) -> tuple[Cells, dict[str, str]]:
    """With each fault's label."""
    cells, labels = defaultdict(dict), {}
    for run in runs:
        (described,) = run.settings["policies"].values()
        keys = {recorded: described["cameras"][name] for name, recorded in described["data_cameras"].items()}
        for row in (row for row in run.rows if row["fault_began"]):
            labels[fault := identity(run.settings["faults"][row["fault"]], keys)] = row["fault"]
            cells[row["method"], fault][row["episode"]] = row["action_shift"]
    return dict(cells), labels


def stored(folders: list[Path], offline: bool) -> list[Run]:
    runs = [load_run(folder) for folder in folders if (folder / "episodes.jsonl").exists()]
    return [run for run in runs if run.offline == offline and not run.real]


def run_part(part: str, arguments: argparse.Namespace) -> None:
    name, _, kind = part.rpartition("_")
    subject, folder = SUBJECTS[name], arguments.folder
    policy = arguments.trained / name if name in ("act", "diffusion") else name
    spec, corruptions = subject.env.describe(), subject.corruptions.split()
    common = {"device": arguments.device, "executed_steps": spec.executed_steps, "batch": arguments.batch}
    for method in arguments.methods or (FROZEN, *subject.remedies):
        faults = ["clean", *([*corruptions, *DEAD] if method == FROZEN else subject.remedied.split())]
        if kind == "replay":
            if not (data := (arguments.data or folder) / f"{name}_data").joinpath("meta/info.json").exists():
                # No policy was trained on demonstrations of this seed.
                record(
                    subject.env,
                    Recording(
                        arguments.recorded or subject.recorded, seed=1, extra_steps=subject.extra_steps
                    ),
                    data,
                )
            given = dict(arguments.calibration or ()).get(f"{name}_{method}")
            settings = {
                "data": data,
                "episodes": arguments.episodes or subject.replayed,
                "frames": arguments.frames,
                "calibration": given,
            }
        else:
            info, runs = describe_policy(policy), stored([*folder.glob("*"), *arguments.runs], offline=False)
            output = (folder / f"{part}_{method}").resolve()
            known = simulated_cells(
                [run for run in runs if run.folder.resolve() != output], info.hash, subject.env
            )
            made = make_faults(faults, rig=spec.cameras)
            faults = [each for each in made if (method, identity(each.settings(), info.cameras)) not in known]
            settings = {"env": subject.env, "episodes": arguments.episodes or subject.simulated, "clips": 0}
        if faults:
            run_benchmark(
                policy,
                methods=[method],
                faults=faults,
                output=folder / f"{part}_{method}",
                **common,
                **settings,
            )


def mean(cell: dict, episodes: object = None) -> float:
    return float(np.mean([cell[episode] for episode in episodes or cell]))


def rank_correlation(shifts: list[dict], outcomes: list[dict]) -> str:
    """The interval resamples the episodes of both sides, for these faults."""
    rng, sides = np.random.default_rng(0), []
    for cells in (shifts, outcomes):
        episodes = sorted({episode for cell in cells for episode in cell})
        weights = np.vstack([np.ones(len(episodes)), rng.exponential(size=(2000, len(episodes)))])
        values = np.array([[cell.get(episode, np.nan) for cell in cells] for episode in episodes], float)
        means = (weights @ np.nan_to_num(values)) / (weights @ np.isfinite(values))
        sides.append(stats.rankdata(means.round(9), axis=1))
    found, *resampled = stats.pearsonr(*sides, axis=1).statistic
    return "{:.2f} [{:.2f}, {:.2f}]".format(found, *np.quantile(resampled, [0.025, 0.975]))


def remedy_scores(shifts: Cells, outcomes: Cells) -> dict[str, list[bool]]:
    """For each fault with a choice, whether a rule's method is within `NEAR` of the best in closed loop."""
    scores = defaultdict(list)
    for fault in dict.fromkeys(fault for _, fault in shifts):
        methods = [each for each in (FROZEN, *REMEDIES) if (each, fault) in shifts.keys() & outcomes.keys()]
        paired = set.intersection(*(set(outcomes[each, fault]) for each in methods)) if methods[1:] else None
        if paired:
            rates = {each: mean(outcomes[each, fault], paired) for each in methods}
            near = {each: rates[each] >= max(rates.values()) - NEAR - 1e-9 for each in methods}
            scores["picked"].append(near[min(methods, key=lambda each: round(mean(shifts[each, fault]), 3))])
            for each in (FROZEN, *REMEDIES):
                scores[each] += [near[each]] if each in near else []
    return scores


def print_tables(arguments: argparse.Namespace) -> None:
    loops = stored([*arguments.folder.glob("*"), *arguments.runs], offline=False)
    overview = [
        "\n| Policy | Faults | Spearman | Remedy picked | Always none | Always Anchor | Always `restore` |",
        "|---|" + "---:|" * 6,
    ]
    for name, subject in SUBJECTS.items():
        if not (replays := stored(sorted(arguments.folder.glob(f"{name}_replay_*")), offline=True)):
            continue
        (described,) = replays[0].settings["policies"].values()
        (shifts, labels), outcomes = (
            replayed_cells(replays),
            simulated_cells(loops, described["hash"], subject.env),
        )
        faults = [fault for fault in labels if (FROZEN, fault) in shifts.keys() & outcomes.keys()]
        if len(faults) < 2:
            continue
        methods = [each for each in (FROZEN, *REMEDIES) if any((each, fault) in shifts for fault in faults)]
        print(f"\n{name}: shift → success in % (episodes)\n")
        print(f"| Fault | {' | '.join(methods)} |\n|---|{'---:|' * len(methods)}")
        for fault in sorted(faults, key=lambda fault: mean(shifts[FROZEN, fault])):
            entries = [
                f"{mean(shifts[key]):.2f} → {100 * mean(outcomes[key]):.0f} ({len(outcomes[key])})"
                if (key := (each, fault)) in shifts and key in outcomes
                else ""
                for each in methods
            ]
            print(f"| `{labels[fault]}` | {' | '.join(entries)} |")
        scores = remedy_scores(shifts, outcomes)
        hits = [
            f"{sum(own)} of {len(own)}" if (own := scores[rule]) else ""
            for rule in ("picked", FROZEN, *REMEDIES)
        ]
        correlation = rank_correlation(
            *([cells[FROZEN, fault] for fault in faults] for cells in (shifts, outcomes))
        )
        overview.append(f"| {name} | {len(faults)} | {correlation} | {' | '.join(hits)} |")
    print("\n".join(overview))


def print_speed(policy: str, data: str, arguments: argparse.Namespace) -> None:
    """Of the replay alone, without loading the policy and writing the report. Padding counts against us."""
    clock, spent = time.process_time if arguments.device == "cpu" else time.perf_counter, defaultdict(float)

    def timed(owner: object, name: str) -> object:
        function = getattr(owner, name)

        def measured(*given: object) -> object:
            started, result = clock(), function(*given)
            if name == "sample":
                spent["rows"] += len(result := result.cpu().to(result.device))
            spent[name] += clock() - started
            return result

        return patch.object(owner, name, measured)

    def counted(batcher: object, who: object, *given: object, ask: object = Batcher.ask) -> object:
        before, answered = len(batcher), ask(batcher, who, *given)
        spent["questions"] += len(batcher) - before
        return answered

    with (
        tempfile.TemporaryDirectory() as output,
        timed(replaying, "_replay"),
        timed(replaying, "load_for_run"),
        timed(Policy, "encode"),
        timed(Policy, "sample"),
        patch.object(Batcher, "ask", counted),
    ):
        sizes = {name: getattr(arguments, name) for name in ("episodes", "frames", "batch", "device")}
        run_benchmark(policy, data=data, output=output, workers=None, **sizes)
    forward = (spent["encode"] + spent["sample"]) * spent["questions"] / spent["rows"]
    replay = spent["_replay"] - spent["load_for_run"]
    print(f"{spent['questions']:.0f} calls take the policy {forward:.1f} s.", end=" ")
    print(f"The replay takes {replay:.1f} s, {replay / forward:.2f} times that.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS, metavar="POLICY_{replay,loop}")
    parser.add_argument("--trained", type=Path, default=Path("outputs/lerobot"))
    parser.add_argument("--runs", nargs="*", type=Path, default=[], help="finished closed-loop evaluations")
    parser.add_argument("--calibration", nargs=2, action="append", metavar=("POLICY_METHOD", "FILE"))
    parser.add_argument("--data", type=Path, help="where the recordings go; by default FOLDER")
    parser.add_argument("--methods", nargs="+")
    parser.add_argument("--speed", nargs=2, metavar=("POLICY", "DATASET"))
    parser.add_argument("--device", default="cpu")
    for name in ("recorded", "episodes", "frames", "batch"):
        parser.add_argument(f"--{name}", type=int)
    arguments = parser.parse_args()
    if arguments.speed:
        print_speed(*arguments.speed, arguments)
        return
    for part in arguments.parts:
        run_part(part, arguments)
    print_tables(arguments)


if __name__ == "__main__":
    main()
