"""The table that a command ends with."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from vla_robust.records.runs import OFFLINE
from vla_robust.reporting.findings import (
    WHY_WITHHELD,
    WITHHELD,
    advice_lines,
    clear_indicators,
    is_real,
    overall,
    scope,
    unrecorded,
    worse_elsewhere,
)
from vla_robust.reporting.formats import ARM, change, fault_of, half_point, number, one_line, p_value, rate
from vla_robust.reporting.offline.tables import print_replays

_LOG_WIDTH = 120
_STYLES = {"better": "green", "worse": "red", "unclear": ""}


def table_console() -> Console:
    """A log file has no width, and Rich would fold a table to 80 columns there."""
    return Console(width=None if sys.stdout.isatty() else _LOG_WIDTH)


def print_summary(summary: Mapping[str, Any], console: Console | None = None) -> None:
    """Success in each cell, with its gain on the baseline. With one policy and method, the fault's cost."""
    console = console or table_console()
    if summary.get("kind") == OFFLINE:
        print_replays(summary, console)
        return
    several = len(summary["arms"]) > 1
    changes = {(entry["arm"], entry["fault"]): entry for entry in summary["gains" if several else "costs"]}
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    for title in ("Fault", ARM) if several else ("Fault",):
        table.add_column(title, overflow="fold")
    for title in ("n", "Success %", "Gain" if several else "Change", "p (Holm)"):
        table.add_column(title, justify="right", no_wrap=True)

    def add(fault: str, arm: str, episodes: int, success: str, entry: Mapping[str, Any] | None) -> None:
        labels = [Text(one_line(label)) for label in ((fault, arm) if several else (fault,))]
        paired = entry["success"] if entry else None
        gain = Text(change(paired), _STYLES[paired["verdict"]]) if paired else ""
        table.add_row(
            *labels, str(episodes), Text(success), gain, p_value(paired["p_holm"]) if paired else ""
        )

    previous = None
    for cell in summary["cells"]:
        fault, arm = cell["fault"], cell["arm"]
        add("" if fault == previous else fault, arm, cell["episodes"], rate(cell), changes.get((arm, fault)))
        previous = fault
    for entry in summary["pooled"]:
        paired, faults = entry["success"], f"{len(entry['faults'])} pooled"
        add(faults, entry["arm"], paired["pairs"], number(paired["candidate"]), entry)
    console.print(table)
    lines = ["Brackets are 95% intervals."]
    if changes:
        against = summary["baseline"] if several else "clean"
        lines[0] += f" Differences are in points, paired with {against}."
    lines += [*scope(summary), *_severity_lines(summary), *_verdict_lines(summary)]
    for line in [*lines, *(f"Note: {note}" for note in summary["notes"])]:
        console.print(Text(one_line(line)))
    for said, why in advice_lines(summary):
        console.print(Text(one_line(why)), Text(one_line(said), "bold"), sep="\n")


def _severity_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    for curve in summary["severities"]:
        area = rate({"success": curve["area"], "low": curve["area_low"], "high": curve["area_high"]})
        half = f", half of clean success at {half_point(curve)}" if curve["half_is"] else ""
        yield f"Curve of {curve['arm']}, {curve['fault']}: area {area}{half}"


def _verdict_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    for entry in overall(summary):
        if is_real(summary):
            progress = entry["progress"]
            yield (
                f"Progress of {entry['arm']}, {fault_of(entry)}: {change(progress)}, "
                f"p (Holm) {p_value(progress['p_holm'])}, {progress['verdict']}"
            )
        if unrecorded(summary, entry):
            how = "recorded" if is_real(summary) else "measured"
            yield f"Indicators of {entry['arm']}, {fault_of(entry)}: not {how} in any pair"
            continue
        found = clear_indicators(summary, entry)
        caution = ", where it does less" if entry["does_less"] else ""
        unclear = "" if any(found.values()) else " all unclear"
        yield f"Indicators of {entry['arm']}, {fault_of(entry)}{caution}:{unclear}"
        for verdict, titles in (found | {"worse in places": worse_elsewhere(summary, entry)}).items():
            if titles:
                why = f" ({WHY_WITHHELD})" if verdict == WITHHELD else ""
                yield f"  {verdict}{why}: {', '.join(titles)}"
