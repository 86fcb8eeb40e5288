"""DART and its baselines on the tabletop's held-out tasks: `python benchmarks/dart.py outputs/dart_results`.

Each of three demonstrations adapts the shipped policy to three viewpoints and to the long arm. It all runs
in this process, on one thread, and the same command resumes. The tables go to `tables.md` in the folder.
"""

import argparse
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import product
from pathlib import Path
from statistics import mean

os.environ.update(OMP_NUM_THREADS="1")

from hydra import compose, initialize

from vla_robust.arithmetic import MergeReport, merge_policies, retain_policy
from vla_robust.cli.adapting import adapt
from vla_robust.cli.launch import register, to_settings
from vla_robust.cli.overrides import prepare_arguments
from vla_robust.cli.schemas import FitConfig
from vla_robust.envs.recording import Recording, cached_demonstrations
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.envs.tabletop.tasks import TASKS
from vla_robust.evaluation.plan import make_conditions
from vla_robust.evaluation.runner import evaluate
from vla_robust.evaluation.settings import EvaluationSettings
from vla_robust.metrics.statistics import compare, verdicts
from vla_robust.policies.sources import find_policy
from vla_robust.reporting.runs import load_run

DEMONSTRATED = ("red_on_tray", "green_on_mat", "blue_on_tray")
SHIFTS = ("view_small", "view_medium", "view_large", "long_arm")
NAMES = {
    "zero_shot": "Zero-shot",
    "one_shot": "One-shot",
    "retain": "RETAIN",
    "fla": "FLA",
    "dart": "DART",
    "dart_nearest": "DART, nearest other demonstration",
}
EPISODES, FEWER_EPISODES, ZERO_SHOT_EPISODES = 50, 17, 65
"""For each demonstration and shift. Zero-shot's cover all five tasks, and so every held-out episode."""
OTHER_DEMONSTRATIONS = Recording(episodes=50, seed=1)
PARTS = (
    ("main", ("one_shot", "dart"), True, EPISODES),
    ("baselines", ("retain", "fla"), True, EPISODES),
    ("source", ("one_shot", "retain", "fla", "dart"), False, FEWER_EPISODES),
    ("nearest", ("dart_nearest",), True, FEWER_EPISODES),
)
"""Name, methods, whether they meet the shift, and episodes."""

Outcomes = dict[tuple[str, str, str, int], bool]
"""Success by shift, demonstrated task, evaluated task and initial state."""


def settings(*arguments: str) -> FitConfig:
    register(FitConfig, "", "recipe")
    with initialize(version_base="1.3"):
        return to_settings(compose("command", prepare_arguments([*arguments, "evaluate=false"])))


@cache
def fit(output: Path, *arguments: str) -> Path:
    return adapt(settings(*arguments), output, env_is_chosen=True)


def adapted(root: Path, method: str, task: str, shift: str) -> Path:
    """As the recipes make it, but that the shifts share DART's source fine-tune."""
    folder, chosen = root / task / shift / method, f"one_shot.task={task}"
    change = "env.arm=long" if shift == "long_arm" else f"one_shot.shift={shift}"
    if method in ("one_shot", "fla"):
        return fit(folder, f"recipe={method}", chosen, change)
    base, target = find_policy(None), adapted(root, "one_shot", task, shift)
    if method == "retain":
        retain_policy(base, target, folder)
        return folder
    others = []
    if method == "dart_nearest":
        others = [f"data={cached_demonstrations(TabletopConfig(), OTHER_DEMONSTRATIONS, task)}"]
    source = fit(
        root / task / f"{method}_source", "recipe=one_shot", "one_shot.domain=source", chosen, *others
    )
    merge_policies(base, source, target, folder, **vars(settings("recipe=dart").dart))
    return folder


def run(
    policies: Mapping[str, Path | None], shift: str | None, tasks: Iterable[str], episodes: int, output: Path
) -> dict[tuple[str, str, int], bool]:
    env = TabletopConfig(list(tasks), arm="long" if shift == "long_arm" else "standard")
    fault = "clean" if shift in (None, "long_arm") else shift
    evaluation = EvaluationSettings(episodes=episodes, workers=0, clips=0)
    evaluate(make_conditions(env, ["frozen"], [fault], evaluation), policies, output)
    return {(row["policy"], row["task"], row["episode"]): row["success"] for row in load_run(output).rows}


def measure(root: Path) -> dict[bool, dict[str, Outcomes]]:
    """Each method's outcomes under the shift (True) and in the source domain (False)."""
    zero_shot = {
        shift: run(
            {"zero_shot": None}, shift, TASKS, ZERO_SHOT_EPISODES, root / "zero_shot" / (shift or "source")
        )
        for shift in (None, *SHIFTS)
    }
    results: dict[bool, dict[str, Outcomes]] = {True: {}, False: {}}
    for (part, methods, shifted, episodes), task, shift in product(PARTS, DEMONSTRATED, SHIFTS):
        policies = {method: adapted(root, method, task, shift) for method in methods}
        held_out, met = [name for name in TASKS if name != task], shift if shifted else None
        rows = run(policies, met, held_out, episodes, root / task / shift / f"evaluation_{part}")
        for (method, *episode), success in rows.items():
            for label, value in ((method, success), ("zero_shot", zero_shot[met]["zero_shot", *episode])):
                results[shifted].setdefault(label, {})[shift, task, *episode] = value
    return results


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def rate(outcomes: Outcomes, part: int = 0, value: str | None = None) -> str:
    return f"{100 * mean(won for key, won in outcomes.items() if value in (None, key[part])):.1f}"


def successes(methods: Mapping[str, Outcomes], part: int, values: Sequence[str]) -> str:
    rows = [
        [name, *(rate(methods[method], part, value) for value in (*values, None)), str(len(methods[method]))]
        for method, name in NAMES.items()
        if method in methods
    ]
    return table(["Method", *(f"`{value}`" for value in values), "Mean", "Episodes"], rows)


def gains(methods: Mapping[str, Outcomes], comparisons: Sequence[tuple[str, str, str | None]]) -> str:
    """One family for Holm's correction. Episodes that share an initial state are tested together."""
    family = []
    for candidate, baseline, shift in comparisons:
        keys = [key for key in methods[candidate] if shift in (None, key[0])]
        values = ([methods[method][key] for key in keys] for method in (baseline, candidate))
        family.append(compare(*values, states=[f"{key[2]} {key[3]}" for key in keys]))
    rows = [
        [
            f"{NAMES[candidate]} − {NAMES[baseline]}{f', `{shift}`' if shift else ''}",
            str(paired.pairs),
            f"{100 * paired.baseline:.1f} → {100 * paired.candidate:.1f}",
            f"{100 * paired.difference:+.1f} [{100 * paired.low:+.1f}, {100 * paired.high:+.1f}]",
            f"{p:.3f}" if p >= 0.001 else "<0.001",
            verdict,
        ]
        for (candidate, baseline, shift), paired, (p, verdict) in zip(
            comparisons, family, verdicts(family, [True] * len(family)), strict=True
        )
    ]
    return table(["Comparison", "Pairs", "Success", "Gain", "p (Holm)", "Verdict"], rows)


def alignments(root: Path) -> str:
    rows = []
    for method in ("dart", "dart_nearest"):
        reports = [
            MergeReport.read(root / task / shift / method) for task in DEMONSTRATED for shift in SHIFTS
        ]
        layers = [item for report in reports for item in report.layers.items()]
        parts = (f"model.{part}." for part in ("vision", "fusion", "expert"))
        gammas = [mean(layer.gamma for name, layer in layers if name.startswith(part)) for part in parts]
        rows.append([NAMES[method], *(f"{gamma:.2f}" for gamma in gammas)])
    return table(["Mean γ", "`vision`", "`vlm`", "`expert`"], rows)


def main(root: Path) -> None:
    results = measure(root)
    shifted = results[True]
    overall = [("dart", other, None) for other in ("zero_shot", "one_shot", "retain", "fla")]
    overall += [(other, "zero_shot", None) for other in ("one_shot", "retain", "fla", "dart_nearest")]
    tables = {
        "Success under each shift": successes(shifted, 0, SHIFTS),
        "Success in the source domain, after adapting to each shift": successes(results[False], 0, SHIFTS),
        "Success by demonstration": successes(shifted, 1, DEMONSTRATED),
        "Success by held-out task": successes(shifted, 2, list(TASKS)),
        "Gains over all shifts": gains(shifted, [*overall, ("dart_nearest", "dart", None)]),
        "DART's gains by shift": gains(
            shifted, [("dart", other, shift) for other in ("zero_shot", "one_shot") for shift in SHIFTS]
        ),
        "Alignment of the two updates": alignments(root),
    }
    text = "\n\n".join(f"## {title}\n\n{content}" for title, content in tables.items())
    (root / "tables.md").write_text(f"{text}\n", encoding="utf-8")
    print(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    main(parser.parse_args().output)
