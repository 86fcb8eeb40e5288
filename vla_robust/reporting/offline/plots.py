"""Plots for the page. They hold no label of the user's: the page gives the titles and the legends."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from vla_robust.reporting.plots import STYLE, arm_colours

BLACK, FROZEN, CLEAN, FAULTY, RECORDED = "#1b2230", "#3fa5dd", "#0072b2", "#c8321f", "#aab1bd"


@matplotlib.rc_context(STYLE)
def camera_plot(summary: Mapping[str, Any], policy: Mapping[str, Any], camera: Mapping[str, Any]) -> bytes:
    """The shift over an episode. All cameras of all policies share their axes."""
    curves = [
        each[name] for own in summary["policies"] for each in own["cameras"] for name in ("black", "frozen")
    ]
    figure, axes = _shift_axes([point["action_shift"] for curve in curves for point in curve], policy)
    for name, colour, line in (("black", BLACK, ".-"), ("frozen", FROZEN, ".--")):
        axes.plot(
            *([point[key] for point in camera[name]] for key in ("time", "action_shift")), line, color=colour
        )
    axes.set(xlim=(0, 1), xticks=[0, 0.25, 0.5, 0.75, 1], xlabel="Time through the episode")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return _svg(figure)


@matplotlib.rc_context(STYLE)
def severity_plot(summary: Mapping[str, Any], sweep: Mapping[str, Any]) -> bytes:
    """A line for each variant. All sweeps share their axis of shifts."""
    swept = {point["fault"] for each in summary["severities"] for point in each["points"]}
    shifts = [cell["action_shift"] for cell in summary["cells"] if cell["fault"] in swept]
    figure, axes = _shift_axes(shifts, summary["policies"][0])
    severities = {point["fault"]: point["severity"] for point in sweep["points"]}
    for arm, colour in arm_colours(summary).items():
        own = [cell for cell in summary["cells"] if cell["arm"] == arm and cell["fault"] in severities]
        points = sorted(
            (severities[each["fault"]], each["action_shift"], each["low"], each["high"]) for each in own
        )
        at, shift, low, high = np.array(points, float).reshape(-1, 4).T
        axes.fill_between(at, low, high, color=colour, alpha=0.12, linewidth=0)
        axes.plot(at, shift, ".-", color=colour)
    axes.set(xlabel=sweep["axis"], xticks=[*severities.values()][:: 1 + len(severities) // 11])
    return _svg(figure)


@matplotlib.rc_context(STYLE)
def moment_plot(moment: Mapping[str, Any], kept: Mapping[str, Any], fps: float) -> bytes:
    """Side by side, the commands that shift most, over the whole episode."""
    count, middle = len(kept["entries"]), (kept["executed_steps"] - 1) / 2
    figure, times = Figure(figsize=(2.6 * count, 1.75)), (np.array(kept["steps"]) + middle) / fps
    for place, entry in enumerate(kept["entries"]):
        axes = figure.add_axes(((place + 0.2) / count, 0.24, 0.77 / count, 0.73))
        axes.axvline((moment["step"] + middle) / fps, color="#ffe9a8", linewidth=7)
        axes.plot(np.array(kept["path_steps"]) / fps, entry["recorded"], color=RECORDED, linewidth=1.5)
        axes.vlines(times, entry["clean"], entry["faulty"], color=FAULTY, linewidth=0.8)
        axes.plot(times, entry["clean"], "o", color=CLEAN, markersize=3.5)
        axes.plot(times, entry["faulty"], "x", color=FAULTY, markersize=4.5)
        axes.set_xlabel("Seconds", labelpad=1)
        axes.locator_params(nbins=4)
    return _svg(figure)


def _shift_axes(shifts: Sequence[float], policy: Mapping[str, Any]) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(3.4, 2))
    axes = figure.add_axes((0.16, 0.22, 0.78, 0.74))
    axes.set(ylim=(0, 1.1 * max(*shifts, policy["sampling_spread"], 0.1)), ylabel="Shift")
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.axhspan(0, policy["sampling_spread"], color="#e9ecf2", linewidth=0)
    return figure, axes


def _svg(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()
