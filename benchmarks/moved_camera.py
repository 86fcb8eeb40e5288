"""`realign` beside DART: `python -m benchmarks.moved_camera outputs/dart_results [PART ...]`.

The viewpoints have the episodes of benchmarks/dart.py, and share its folder. The same command resumes. Each
part's tables are printed, and saved in the folder as PART.md.
"""

import argparse
from functools import cache
from itertools import product
from pathlib import Path

from safetensors.numpy import load_file

from benchmarks import dart
from vla_robust import run_benchmark, run_calibration, run_fit
from vla_robust.arithmetic import merge_policies
from vla_robust.cameras.alignment.reference import Reference, unpack
from vla_robust.control.calibration import find_calibration
from vla_robust.core.observation import SCENE
from vla_robust.envs.libero.config import LiberoConfig
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.envs.tabletop.tasks import TASKS
from vla_robust.evaluation.plan import list_episodes
from vla_robust.policies.checkpoint.sources import find_policy
from vla_robust.workflows.fit.recipes import apply_recipe

VIEWS = ("view_small", "view_medium", "view_large")
NAMES = {
    "zero_shot": "Zero-shot",
    "realign": "`realign`",
    "dart+realign": "DART on `realign`",
    "several": "Several views, zero-shot",
    "several+dart": "Several views, DART",
}
BUMPS = ("clean", "turn:10", "turn:10@replan:2", "bump:10", "bump:10@replan:2")
ON_BUMPS = {"episodes": 50, "batch": 16, "clips": 0}
LIBERO_FAULTS, LIBERO_EPISODES = ("view_small", "view_medium", "bump@start"), 6


def tuned(folder: Path, recipe: str, steps: int, more: dict | None = None, **demonstrations: int) -> Path:
    if not (folder / "policy").exists():
        trainer = {"max_steps": steps, "batch_size": 64, "precision": "bf16-mixed"}
        settings = {"trainer": trainer, "demonstrations": demonstrations, "optimizer": {"lr": 1e-3}}
        run_fit(recipe, output=folder, evaluate=False, **settings, **more or {})
    return folder / "policy"


@cache
def calibration(root: Path) -> Path:
    """The shipped policy's. What it holds of the camera serves every policy."""
    if not (root / "nominal" / "summary.json").exists():
        run_calibration(methods="realign", output=root / "nominal")
    return find_calibration(root / "nominal")


@cache
def recorded_view(root: Path) -> Reference:
    return unpack({key.partition("/")[2]: array for key, array in load_file(calibration(root)).items()})[
        SCENE
    ]


def policy(root: Path, method: str, task: str, shift: str) -> Path:
    parts = method.split("+")
    base = (
        tuned(root / "several_views", "finetune", 1500, episodes=200, orbit=30)
        if "several" in parts
        else find_policy(None)
    )
    if "dart" not in parts:
        return base
    folder, stem = root / task / shift / method, "several" if "several" in parts else "dart"
    if not folder.exists():
        source = dart.fit("one_shot", root / task / f"{stem}_source", base=base, domain="source", task=task)
        change = {"task": task, "shift": shift, "realign": "realign" in parts}
        target = dart.fit("one_shot", folder.with_name(f"{method}_target"), base=base, **change)
        merge_policies(base, source, target, folder, **apply_recipe("dart", {})["dart"])
    return folder


def outcomes(root: Path, method: str) -> dart.Outcomes:
    """DART adapts from the first demonstration alone, and so has a third of the episodes."""
    found, view = {}, recorded_view(root) if "realign" in method else None
    for task, shift in product(dart.DEMONSTRATED[: 1 if "dart" in method else None], VIEWS):
        held_out = TabletopConfig([name for name in TASKS if name != task]).describe()
        episodes = list_episodes(held_out, dart.EPISODES, first_state=0)
        successes = dart.run(policy(root, method, task, shift), shift, episodes, root, view)
        for episode, success in zip(episodes, successes, strict=True):
            found[shift, task, episode.task.name, episode.initial_state] = success
    return found


def viewpoints(root: Path) -> str:
    methods = {method: outcomes(root, method) for method in NAMES}
    pairs = [("realign", "zero_shot"), ("dart+realign", "realign"), ("several", "zero_shot")]
    pairs += [("several+dart", "several")]
    tasks = [name for name in TASKS if any(key[2] == name for key in methods["zero_shot"])]
    tables = (
        dart.successes(methods, 0, VIEWS, NAMES),
        dart.successes({name: methods[name] for name in NAMES if "dart" not in name}, 2, tasks, NAMES),
        dart.gains(methods, [(*pair, None) for pair in pairs], NAMES),
    )
    return "\n\n".join(tables)


def cells(summary: dict) -> str:
    """Successes by variant and fault."""
    rows: dict[str, dict[str, str]] = {}
    for cell in summary["cells"]:
        rows.setdefault(cell["arm"], {})[cell["fault"]] = f"{cell['successes']} of {cell['episodes']}"
    faults = list(next(iter(rows.values())))
    header = ["Policy/method", *(f"`{fault}`" for fault in faults)]
    return dart.table(header, ([f"`{arm}`", *(row[fault] for fault in faults)] for arm, row in rows.items()))


def bumps(root: Path) -> str:
    settings = ON_BUMPS | {"calibration": str(calibration(root)), "output": root / "bumps"}
    return cells(run_benchmark(None, None, ["frozen", "realign"], BUMPS, **settings))


def jitter(root: Path) -> str:
    """A fine-tune in which a third of the samples get a warp, on the episodes of `bumps`."""
    warps = {"faults": ["bump"], "severities": [2, 4, 6, 8, 10], "probability": 1 / 3}
    trained = {"jitter": tuned(root / "jitter", "corruptions", 600, {"corruptions": warps}, episodes=100)}
    faults = ["clean", "turn:10@replan:2", "bump:10@replan:2"]
    return cells(run_benchmark(trained, faults=faults, output=root / "jitter_bumps", **ON_BUMPS))


def libero(root: Path) -> str:
    env, nominal = LiberoConfig(tasks=[3, 8, 9]), root / "libero_nominal"
    if not (nominal / "summary.json").exists():
        run_calibration("libero_object", env=env, methods="realign", episodes=3, output=nominal)
    settings = {
        "episodes": LIBERO_EPISODES,
        "clips": 0,
        "calibration": str(nominal),
        "output": root / "libero",
    }
    return cells(run_benchmark("libero_object", env, ["frozen", "realign"], LIBERO_FAULTS, **settings))


PARTS = {part.__name__: part for part in (viewpoints, bumps, jitter, libero)}


def write_tables(root: Path, parts: list[str]) -> None:
    for part in parts:
        text = PARTS[part](root)
        (root / f"{part}.md").write_text(f"{text}\n", encoding="utf-8")
        print(f"## {part}\n\n{text}\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--episodes", type=int, default=ON_BUMPS["episodes"], help="for each bump")
    parser.add_argument("--simulators", type=int, default=0, help="processes that simulate the bumps")
    arguments = parser.parse_args()
    ON_BUMPS.update(episodes=arguments.episodes, simulators=arguments.simulators)
    write_tables(arguments.output, arguments.parts or list(PARTS))
