"""The stopping rule on stored rows, and a summary whose figures hold wherever its runs were stopped."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from vla_robust.metrics.sequential import advise
from vla_robust.metrics.statistics import ALPHA, rate_interval
from vla_robust.records.manifest import MARGIN
from vla_robust.records.row import Row
from vla_robust.reporting.cells import Cell
from vla_robust.reporting.results import Arm, Condition, Results

ByFault = Mapping[Any, Sequence[Row]]


def advice(
    theirs: ByFault, own: ByFault, tasks: Collection[str], margin: float, rivals: int
) -> dict[str, Any]:
    """On progress, or on success where there is none. The `rivals` of one baseline share the error rate.

    One observation is a start's mean difference over the faults. It counts once it has them all, and once
    every task has as many, so that the tasks that happen to run first do not decide.
    """
    found: dict[tuple[Any, ...], list[tuple[Row, Row]]] = defaultdict(list)
    for fault in own:
        partners = {_start(row): row for row in theirs[fault]}
        for row in (row for row in own[fault] if _start(row) in partners):
            found[_start(row)].append((partners[_start(row)], row))
    graded = all(row["progress"] is not None for pairs in found.values() for pair in pairs for row in pair)
    measure: Literal["progress", "success"] = "progress" if graded else "success"
    starts: dict[str, dict[Any, list[float]]] = {task: defaultdict(list) for task in tasks}
    for (task, place, *_), pairs in sorted(found.items(), key=lambda item: item[1][0][0]["episode"]):
        if len(pairs) == len(own):
            starts[task][place] += [
                float(second[measure] or 0) - (first[measure] or 0) for first, second in pairs
            ]
    rounds = min(map(len, starts.values()))
    counted = [each for task in starts.values() for each in [*task.values()][:rounds]]
    given = advise(np.array([np.mean(each) for each in counted]), margin, ALPHA / rivals)
    pairs_counted = sum(map(len, counted))
    waiting = sum(map(len, found.values())) - pairs_counted
    return given._asdict() | {
        "measure": measure,
        "margin": margin,
        "pairs": pairs_counted,
        "waiting": waiting,
    }


def _start(row: Row) -> tuple[Any, ...]:
    return row["task"], row.get("placement", row["episode"]), row["seed"], row["state_hash"]


def describe_advice(
    results: Results, cells: Mapping[tuple[Arm, Condition], Cell], baseline: Arm
) -> Iterator[dict[str, Any]]:
    """For trials, and for evaluations that may stop early. More episodes do not settle a recipe's seeds."""
    runs = results.runs
    wanted = any(run.sequential or (run.real and "sequential" not in run.settings) for run in runs)
    if not wanted or any(arm.seeds for arm in results.arms):
        return
    judged = [each for each in results.conditions if not each.clean] or results.conditions
    tasks = {task for run in runs for task in run.settings["env"]["tasks"]}
    margin = min((run.margin for run in runs if run.margin is not None), default=MARGIN)

    def rows(arm: Arm) -> ByFault:
        return {each: cells[arm, each].rows if (arm, each) in cells else [] for each in judged}

    for arm in (arm for arm in results.arms if arm is not baseline):
        place = {"arm": arm.label, "faults": [each.label for each in judged]}
        yield place | advice(rows(baseline), rows(arm), tasks, margin, len(results.arms) - 1)


def make_anytime(traces: Mapping[str, Any]) -> None:
    """Replace the fixed-sample intervals among the figures by replan, and drop their one p-value."""
    for entry in (*traces["false_alarms"], *traces["alarms"]):
        if count := entry["episodes"]:
            entry["low"], entry["high"] = rate_interval(round(entry["rate"] * count), count, anytime=True)
    for entry in traces["diagnostic"]:
        entry["p"] = None
