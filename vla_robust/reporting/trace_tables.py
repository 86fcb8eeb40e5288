"""The summary's figures by replan, as tables."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from vla_robust.reporting.formats import ARM, MISSING, fault_of, milliseconds, number, p_value, significant
from vla_robust.reporting.table_files import Table

_Entry = Mapping[str, Any]
_Columns = Mapping[str, tuple[str | None, Callable[[Any], str]]]
"""Heading to an entry's key and its format. With no key, the format gets the whole entry."""


def trace_tables(summary: _Entry) -> list[Table]:
    traces = summary["traces"]
    intervals = f"95% {'anytime-valid' if summary['anytime'] else 'Wilson'} intervals"
    intervals += " that leave out the variation between seeds" * any(arm["seeds"] for arm in summary["arms"])
    return [
        _table(
            "false_alarms",
            "Clean episodes in which the gate opened, and calibration episodes that opened a gate fitted "
            f"without them, in %, with {intervals}.",
            traces["false_alarms"],
            {
                "Threshold": ("threshold", significant),
                "Clean": (None, partial(_rate, "")),
                "Held out in calibration": (None, partial(_rate, "held_out_")),
            },
        ),
        _table(
            "gate_timing",
            "When the gate first opened, against the true onset, in % of episodes. Delays are means, in "
            "replans.",
            traces["gate_timing"],
            {
                "n": ("episodes", str),
                "Early": ("early", number),
                "At the onset": ("at_onset", number),
                "Later": ("later", number),
                "Never": ("never", number),
                "Shut, ended before the fault": ("ended_before_fault", number),
                "Delay if later": ("later_delay", significant),
                "Delay if not early": ("delay", significant),
            },
        ),
        _table(
            "alarms",
            f"Episodes with an alarm, in %, with {intervals}. Early and caught split those whose "
            "fault began by their first alarm. Delays are in replans. The last two columns cut each episode "
            "and its clean twin to one length.",
            traces["alarms"],
            {
                "Name": ("name", str),
                "Alarm": (None, partial(_rate, "")),
                "Early": ("early", number),
                "Caught": ("caught", number),
                "Median delay": ("delay", significant),
                "Longest delay": ("longest_delay", significant),
                "Failures": ("failures", str),
                "Failures with an alarm": ("failures_alarmed", number),
                "Alarm, at equal length": ("equal_length_rate", number),
                "AUROC": ("auroc", partial(significant, digits=2)),
            },
        ),
        _table(
            "updates",
            "Replans with an update, in %. An update that was not finite is rolled back, and counted apart.",
            traces["updates"],
            {
                "Replans": ("replans", str),
                "All": ("updated", number),
                "Before the onset": ("before", number),
                "From the onset": ("after", number),
                "Rolled back": ("rolled_back", str),
            },
        ),
        _table(
            "traced_values",
            "Losses, scores and whatever else the methods traced, before the onset and from it on.",
            traces["values"],
            {
                "Name": ("name", str),
                "Replans before": ("before_replans", str),
                "Median before": ("before_median", significant),
                "Mean before": ("before_mean", significant),
                "Replans after": ("after_replans", str),
                "Median after": ("after_median", significant),
                "Mean after": ("after_mean", significant),
            },
        ),
        _table(
            "diagnostic",
            "The median distance to the clean-input prediction at the onset, before and after one update. "
            "p is from Wilcoxon's two-sided signed-rank test, and is not corrected.",
            traces["diagnostic"],
            {
                "n": ("episodes", str),
                "Before": ("before", partial(significant, digits=4)),
                "After": ("after", partial(significant, digits=4)),
                "Fell in %": ("fell", number),
                "p": ("p", p_value),
            },
        ),
        _table(
            "latency",
            "Milliseconds per replan, without each episode's first. The multiple is of the mean of "
            f"{summary['baseline']} under the same fault in the same run.",
            summary["latency"],
            {
                "No update, median": ("quiet_median", milliseconds),
                "No update, 95th percentile": ("quiet_p95", milliseconds),
                "Update, median": ("update_median", milliseconds),
                "Update, 95th percentile": ("update_p95", milliseconds),
                "Mean": ("mean", milliseconds),
                "Multiple": ("multiple", significant),
            },
        ),
    ]


def _table(name: str, caption: str, entries: Sequence[_Entry], columns: _Columns) -> Table:
    labels: _Columns = {ARM: ("arm", str)}
    records = [{key: value for key, value in e.items() if not isinstance(value, list)} for e in entries]
    if entries and "fault" in entries[0]:
        labels = {**labels, "Fault": (None, fault_of)}
        records = [record | {"fault": fault_of(e)} for record, e in zip(records, entries, strict=True)]
    shown = {**labels, **columns}
    lines = [[text(entry[key] if key else entry) for key, text in shown.values()] for entry in entries]
    return Table(name, caption, records, list(shown), lines, len(labels) + ("Name" in columns))


def _rate(prefix: str, entry: _Entry) -> str:
    rate, low, high, episodes = (entry[prefix + key] for key in ("rate", "low", "high", "episodes"))
    return MISSING if rate is None else f"{number(rate)} [{number(low)}, {number(high)}] (n={episodes})"
