"""What `trials` says beforehand about a sheet's size, and after each pair of a blind one."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from vla_robust.core.files import MANIFEST, write_json
from vla_robust.faults import CLEAN
from vla_robust.metrics.sequential import BETTER, GO_ON, POWER, SAME, detectable
from vla_robust.metrics.statistics import ALPHA
from vla_robust.records.row import Row, pick
from vla_robust.records.runs import Run
from vla_robust.reporting.summary import summarize
from vla_robust.sheets.blinding import read_key
from vla_robust.sheets.cells import fold


def size_lines(settings: Mapping[str, Any]) -> Iterator[str]:
    rivals, pairs = len(settings["policies"]) * len(settings["methods"]) - 1, settings["episodes"]
    faults, sequential = len(settings["faults"]), bool(settings.get("sequential"))
    # A lone variant's faults are compared with clean.
    tests = rivals * (1 if sequential else faults) or (faults - 1) * (CLEAN in map(fold, settings["faults"]))
    if not tests:
        return
    if (difference := detectable(pairs, ALPHA / tests, sequential)) is None:
        yield f"With {pairs} pairs a fault, no difference in success can be shown. Plan more placements."
    else:
        yield (
            f"With {pairs} pairs a fault, this sheet has an {POWER:.0%} chance to show a difference of "
            f"{100 * difference:.0f} points in success, such as {50 - 50 * difference:g}% against "
            f"{50 + 50 * difference:g}%. A smaller one will often stay unclear."
        )
    if rivals and "sequential" not in settings and len(settings["subgoals"]) > 1:
        yield "To be able to stop early, set `sequential: true` in the plan, so that the tasks take turns."


def blind_advice(folder: Path, manifest: dict[str, Any], rows: list[Row], baseline: str | None) -> str:
    """Stop or go on, with no figure and no name. Among three, a winner would show the baseline."""
    run = Run(folder, manifest | {"reading": {"notes": []}}, rows)
    summary = summarize([run], baseline)
    write_json(folder / MANIFEST, manifest | run.look)
    verdicts = [entry["verdict"] for entry in summary["sequential"]]
    if GO_ON in verdicts or not verdicts:
        return GO_ON
    if len(verdicts) > 1:
        return "stop: every comparison is settled"
    if verdicts == [SAME]:
        return "stop: no difference worth having"
    label = summary["sequential"][0]["arm"] if verdicts == [BETTER] else summary["baseline"]
    winner = next(pick(arm, "policy", "method") for arm in summary["arms"] if arm["label"] == label)
    return (
        f"stop: {next(code for code, arm in read_key(folder, manifest).items() if arm == winner)} is better"
    )
