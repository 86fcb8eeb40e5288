"""Plots for the page. They hold no label of the user's: the page gives the titles and the legend."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, PercentFormatter

from vla_robust.reporting.figures.style import looks

STYLE: dict[Any, Any] = {
    "svg.hashsalt": "vla_robust",  # Otherwise the same data gives a different file each time.
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#aab1bd",
    "xtick.color": "#5b6577",
    "ytick.color": "#5b6577",
}


def arm_colours(summary: Mapping[str, Any]) -> dict[str, str]:
    return {arm: look.colour for arm, look in looks(summary["arms"]).items()}


def gap_plots(summary: Mapping[str, Any]) -> dict[str, bytes]:
    """For each fault with gaps, an SVG of the gaps around the onset. All share their axes."""
    curves: dict[str, dict[str, np.ndarray]] = {}
    for cell in summary["cells"]:
        if cell["gaps"]:
            points = np.array([[p["replan"], p["gap"], p["clean"]] for p in cell["gaps"]], float)
            curves.setdefault(cell["fault"], {})[cell["arm"]] = points.T
    if not curves:
        return {}
    points = np.hstack([curve for arms in curves.values() for curve in arms.values()])
    arm_looks, plots = looks(summary["arms"]), {}
    with matplotlib.rc_context(STYLE):
        figure, axes = _figure(points[0])
        axes.set_ylim(0, 1.08 * np.nanmax(points[1:]) or 1)
        for fault, arms in curves.items():
            for arm, (replans, gaps, clean) in arms.items():
                axes.plot(replans, clean, ":", color=arm_looks[arm].colour, linewidth=1)
                axes.plot(replans, gaps, **arm_looks[arm].line, linewidth=1.5, markersize=3)
            plots[fault] = _take_svg(figure, axes)
    return plots


def trace_plots(
    summary: Mapping[str, Any], name: str, curves: Sequence[Mapping[str, Any]]
) -> dict[str, bytes]:
    """For each fault, an SVG of one trace's curves around the onset. All share their axes."""
    gates = summary["traces"]["false_alarms"] if name == "gate_score" else []
    thresholds = {gate["arm"]: gate["threshold"] for gate in gates if gate["threshold"] is not None}
    # The quartiles of a yes or no say nothing, so updates are shown as a share.
    keys = ("replan", *(("mean",) * 3 if name == "updated" else ("low", "median", "high")))
    faults: dict[str, dict[str, np.ndarray]] = {}
    for curve in curves:
        points = np.array([[point[key] for point in curve["points"]] for key in keys])
        faults.setdefault(curve["fault"], {})[curve["arm"]] = points
    points = np.hstack([curve for arms in faults.values() for curve in arms.values()])
    least, most = points[1:].min(), max([points[1:].max(), *thresholds.values()])
    arm_looks, plots = looks(summary["arms"]), {}
    with matplotlib.rc_context(STYLE):
        figure, axes = _figure(points[0])
        if name == "updated":
            axes.set(ylim=(-0.04, 1.06), yticks=[0, 0.5, 1])
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        elif name == "latency" and least > 0:
            axes.set(yscale="log", ylim=(least / 1.6, most * 1.6))
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if most < 20 * least else (1,)))
            axes.yaxis.set_minor_locator(NullLocator())
            axes.yaxis.set_major_formatter(lambda seconds, _: f"{1000 * seconds:g}")
        else:
            axes.set_ylim(1.08 * min(least, 0), 1.08 * max(most, 0) or (0 if least < 0 else 1))
            axes.yaxis.set_major_formatter("{x:g}")
        for fault, arms in faults.items():
            for arm, (replans, low, middle, high) in arms.items():
                axes.fill_between(replans, low, high, color=arm_looks[arm].colour, alpha=0.15, linewidth=0)
                axes.plot(replans, middle, **arm_looks[arm].line, linewidth=1.5, markersize=3)
                if arm in thresholds:
                    axes.axhline(thresholds[arm], linestyle="--", color=arm_looks[arm].colour, linewidth=1)
            plots[fault] = _take_svg(figure, axes)
    return plots


def _figure(replans: np.ndarray) -> tuple[Figure, Axes]:
    """One figure serves all faults, since making its axes takes most of the time."""
    left, right = min(replans.min(), 0) - 0.5, max(replans.max(), 0) + 0.5
    figure = Figure(figsize=(3.2, 1.7))
    axes = figure.add_axes((0.16, 0.15, 0.82, 0.81))
    axes.set_xlim(left, right)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5]))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.axvspan(-0.5, right, color="#f1f3f7", linewidth=0)
    return figure, axes


def _take_svg(figure: Figure, axes: Axes) -> bytes:
    """The plot as it is, which leaves the axes empty for the next."""
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    for drawn in [*axes.get_lines(), *axes.collections]:
        drawn.remove()
    return buffer.getvalue()
