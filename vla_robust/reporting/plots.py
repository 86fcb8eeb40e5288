"""Plots for the page. They hold no label of the user's: the page gives the titles and the legend."""

import io
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

COLOURS = ("#5b6577", "#0072b2", "#d98200", "#9a4fb5", "#009e73", "#cc5c8f", "#3fa5dd", "#8a6d1d")
"""One for each arm, in order."""

_STYLE: dict[Any, Any] = {
    "svg.hashsalt": "vla_robust",  # Otherwise the same data gives a different file each time.
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#aab1bd",
    "xtick.color": "#5b6577",
    "ytick.color": "#5b6577",
}


def gap_plots(summary: Mapping[str, Any]) -> dict[str, bytes]:
    """For each fault with gaps, an SVG of every arm's gap around the onset. All share their axes."""
    places = {arm["label"]: place for place, arm in enumerate(summary["arms"])}
    curves: dict[str, dict[str, np.ndarray]] = {}
    for cell in summary["cells"]:
        if cell["gaps"]:
            points = np.array([[p["replan"], p["gap"], p["clean"]] for p in cell["gaps"]], float)
            curves.setdefault(cell["fault"], {})[cell["arm"]] = points.T
    if not curves:
        return {}
    points = np.hstack([curve for arms in curves.values() for curve in arms.values()])
    left, right = min(points[0].min(), 0) - 0.5, max(points[0].max(), 0) + 0.5
    plots = {}
    with matplotlib.rc_context(_STYLE):
        # One figure serves all faults, since making its axes takes most of the time.
        figure = Figure(figsize=(3.2, 1.7))
        axes = figure.add_axes((0.16, 0.15, 0.82, 0.81))
        axes.set(xlim=(left, right), ylim=(0, 1.08 * np.nanmax(points[1:]) or 1))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5]))
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.axvspan(-0.5, right, color="#f1f3f7", linewidth=0)
        for fault, arms in curves.items():
            for arm, (replans, gaps, clean) in arms.items():
                colour = COLOURS[places[arm] % len(COLOURS)]
                axes.plot(replans, clean, ":", color=colour, linewidth=1)
                axes.plot(replans, gaps, ".-", color=colour, linewidth=1.5, markersize=4)
            figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
            plots[fault] = buffer.getvalue()
            for line in axes.get_lines():
                line.remove()
    return plots
