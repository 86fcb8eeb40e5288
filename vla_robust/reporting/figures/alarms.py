"""Alarms over time: how soon after the onset each gate, monitor or detector has fired."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vla_robust.reporting.figures.chart import Chart, pages, panels
from vla_robust.reporting.figures.style import Look, looks


def alarm_charts(summary: Mapping[str, Any]) -> Iterator[Chart]:
    curves = summary["traces"]["alarm_curves"]
    records = [
        {key: curve[key] for key in ("arm", "fault", "name", "episodes")} | point
        for curve in curves
        for point in curve["points"]
    ]
    caption = (
        "Episodes that have had an alarm, or whose gate has opened, by replans since the fault's onset. "
        "The fault is shaded. With no fault, replans count from the start, and every alarm is false."
    )
    clean = {fault["label"] for fault in summary["faults"] if fault["clean"]}
    faults = [each["label"] for each in summary["faults"] if any(c["fault"] == each["label"] for c in curves)]
    for name, shown in pages("alarms", faults, 8):
        own = [record for record in records if record["fault"] in shown]
        yield Chart(name, caption, own, partial(_draw, own, shown, clean, _lines(summary, curves)))


def _lines(
    summary: Mapping[str, Any], curves: Sequence[Mapping[str, Any]]
) -> dict[tuple[str, str], tuple[str, Look]]:
    """The label and look of each variant's alarms. Several of one variant share its colour."""
    arms, lines = looks(summary["arms"]), list(dict.fromkeys((each["arm"], each["name"]) for each in curves))
    labels = [
        arm if sum(other == arm for other, _ in lines) == 1 else f"{arm}: {name}" for arm, name in lines
    ]
    apart = looks(
        [
            {"label": label, "method": arm, "policy": arm}
            for label, (arm, _) in zip(labels, lines, strict=True)
        ]
    )
    found = {}
    for label, (arm, name) in zip(labels, lines, strict=True):
        own = arms[arm] if label == arm else replace(apart[label], colour=arms[arm].colour)
        found[arm, name] = label, own
    return found


def _draw(
    records: Sequence[Mapping[str, Any]],
    faults: Sequence[str],
    clean: set[str],
    lines: Mapping[tuple[str, str], tuple[str, Look]],
) -> Figure:
    figure, every = panels(faults, {label: look.line for label, look in lines.values()}, "Alarmed (%)")
    for axes, fault in zip(every, faults, strict=True):
        for rank, (line, (_, look)) in enumerate(lines.items()):
            own = [each for each in records if (each["arm"], each["name"], each["fault"]) == (*line, fault)]
            every_few = max(3, len(own) // 5)
            axes.plot(
                [each["replan"] for each in own],
                [100 * each["alarmed"] for each in own],
                **look.line,
                drawstyle="steps-post",
                markersize=3.2,
                markevery=slice(rank % every_few, None, every_few),
            )
        axes.set(xlabel="Replans" if fault in clean else "Replans since onset", xlim=axes.get_xlim())
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        if fault not in clean:
            axes.axvspan(0, axes.get_xlim()[1], color="#f3f3f3", linewidth=0, zorder=0)
    return figure
