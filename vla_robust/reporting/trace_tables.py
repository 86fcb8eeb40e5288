"""The summary's figures by replan, as tables."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from vla_robust.reporting.formats import MISSING, fault_of, milliseconds, number, p_value, significant
from vla_robust.reporting.table_files import Table

_Entry = Mapping[str, Any]
_Columns = Mapping[str, Callable[[_Entry], str]]


def trace_tables(summary: _Entry) -> list[Table]:
    traces = summary["traces"]
    return [
        _table(
            "false_alarms",
            "Clean episodes in which the gate opened, and calibration episodes that opened a gate fitted "
            "without them, in %, with 95% Wilson intervals.",
            traces["false_alarms"],
            {
                "Threshold": _size("threshold"),
                "Clean": _rate(""),
                "Held out in calibration": _rate("held_out_"),
            },
        ),
        _table(
            "gate_timing",
            "When the gate first opened, against the true onset, in % of episodes. Delays are means, in "
            "replans.",
            traces["gate_timing"],
            {
                "n": _count("episodes"),
                "Early": _share("early"),
                "At the onset": _share("at_onset"),
                "Later": _share("later"),
                "Never": _share("never"),
                "Shut, ended before the fault": _share("ended_before_fault"),
                "Delay if later": _size("later_delay"),
                "Delay if not early": _size("delay"),
            },
        ),
        _table(
            "alarms",
            "Episodes with an alarm, in %, with 95% Wilson intervals. Early and caught split those whose "
            "fault began by their first alarm. Delays are in replans. The last two columns cut each episode "
            "and its clean twin to one length.",
            traces["alarms"],
            {
                "Name": lambda entry: entry["name"],
                "Alarm": _rate(""),
                "Early": _share("early"),
                "Caught": _share("caught"),
                "Median delay": _size("delay"),
                "Longest delay": _size("longest_delay"),
                "Failures": _count("failures"),
                "Failures with an alarm": _share("failures_alarmed"),
                "Alarm, at equal length": _share("equal_length_rate"),
                "AUROC": _size("auroc", 2),
            },
        ),
        _table(
            "updates",
            "Replans with an update, in %. An update that was not finite is rolled back, and counted apart.",
            traces["updates"],
            {
                "Replans": _count("replans"),
                "All": _share("updated"),
                "Before the onset": _share("before"),
                "From the onset": _share("after"),
                "Rolled back": _count("rolled_back"),
            },
        ),
        _table(
            "traced_values",
            "Losses, scores and whatever else the methods traced, before the onset and from it on.",
            traces["values"],
            {
                "Name": lambda entry: entry["name"],
                "Replans before": _count("before_replans"),
                "Median before": _size("before_median"),
                "Mean before": _size("before_mean"),
                "Replans after": _count("after_replans"),
                "Median after": _size("after_median"),
                "Mean after": _size("after_mean"),
            },
        ),
        _table(
            "diagnostic",
            "The median distance to the clean-input prediction at the onset, before and after one update. "
            "p is from Wilcoxon's two-sided signed-rank test, and is not corrected.",
            traces["diagnostic"],
            {
                "n": _count("episodes"),
                "Before": _size("before", 4),
                "After": _size("after", 4),
                "Fell in %": _share("fell"),
                "p": lambda entry: p_value(entry["p"]),
            },
        ),
        _table(
            "latency",
            "Milliseconds per replan, without each episode's first. The multiple is of the mean of "
            f"{summary['baseline']} under the same fault in the same run.",
            summary["latency"],
            {
                "No update, median": _milliseconds("quiet_median"),
                "No update, 95th percentile": _milliseconds("quiet_p95"),
                "Update, median": _milliseconds("update_median"),
                "Update, 95th percentile": _milliseconds("update_p95"),
                "Mean": _milliseconds("mean"),
                "Multiple": _size("multiple"),
            },
        ),
    ]


def _table(name: str, caption: str, entries: Sequence[_Entry], columns: _Columns) -> Table:
    labels: _Columns = {"Arm": lambda entry: entry["arm"]}
    records = [{key: value for key, value in e.items() if not isinstance(value, list)} for e in entries]
    if entries and "fault" in entries[0]:
        labels = {**labels, "Fault": fault_of}
        records = [record | {"fault": fault_of(e)} for record, e in zip(records, entries, strict=True)]
    shown = {**labels, **columns}
    lines = [[text(entry) for text in shown.values()] for entry in entries]
    return Table(name, caption, records, list(shown), lines, len(labels) + ("Name" in columns))


def _count(key: str) -> Callable[[_Entry], str]:
    return lambda entry: str(entry[key])


def _share(key: str) -> Callable[[_Entry], str]:
    return lambda entry: number(entry[key])


def _size(key: str, digits: int = 3) -> Callable[[_Entry], str]:
    return lambda entry: significant(entry[key], digits)


def _milliseconds(key: str) -> Callable[[_Entry], str]:
    return lambda entry: milliseconds(entry[key])


def _rate(prefix: str) -> Callable[[_Entry], str]:
    def text(entry: _Entry) -> str:
        rate, low, high, episodes = (entry[prefix + key] for key in ("rate", "low", "high", "episodes"))
        return MISSING if rate is None else f"{number(rate)} [{number(low)}, {number(high)}] (n={episodes})"

    return text
