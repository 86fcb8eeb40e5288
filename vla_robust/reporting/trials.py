"""Where the summary of real trials differs from that of simulated episodes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from vla_robust.metrics.indicators import OPERATOR_LABELS, Indicator, sheet_event
from vla_robust.records.row import pick
from vla_robust.records.runs import TRIALS, Run
from vla_robust.reporting.cells import Cell


def operator_labels(events: Sequence[str]) -> dict[str, Indicator]:
    *usual, unsafe = OPERATOR_LABELS.items()
    return dict([*usual, *((name, sheet_event(name)) for name in events), unsafe])


def as_trials(summary: dict[str, Any], runs: Sequence[Run], cells: Sequence[Cell]) -> dict[str, Any]:
    """Without what only a simulator measures, and with the operator's sub-goals and remarks."""
    for entry in (
        entry for key in ("cells", "gains", "pooled", "own_gains", "costs") for entry in summary[key]
    ):
        measured = entry["indicators"]["episode"]
        entry["indicators"] = {"episode": {name: measured[name] for name in summary["indicators"]}}
    for entry in summary["cells"]:
        entry["ended_before_fault"] = None
    weights = {task: goals for run in runs for task, goals in run.settings["subgoals"].items()}
    return summary | {
        "kind": TRIALS,
        "subgoals": [entry for cell in cells for entry in _subgoals(cell, weights)],
        "remarks": [
            {"run": number} | pick(row, "trial", "policy", "method", "fault", "notes")
            for number, run in enumerate(runs, start=1)
            for row in run.rows
            if row["notes"]
        ],
    }


def _subgoals(cell: Cell, weights: Mapping[str, Mapping[str, float]]) -> Iterator[dict[str, Any]]:
    trials = Counter(row["task"] for row in cell.rows)
    met: dict[str, Counter[str]] = defaultdict(Counter)
    for row in cell.rows:
        met[row["task"]].update(name for name, mark in row["subgoals"].items() if mark)
    for task in (task for task in weights if task in trials):
        for name, weight in weights[task].items():
            yield {
                "arm": cell.arm.label,
                "fault": cell.condition.label,
                "task": task,
                "subgoal": name,
                "weight": weight / sum(weights[task].values()),
                "trials": trials[task],
                "met": met[task][name],
            }
