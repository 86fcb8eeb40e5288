"""The commands around a worst moment. The page gives the titles and the legend."""

import io
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from vla_robust.reporting.plots import STYLE

CLEAN, FAULTY, RECORDED = "#0072b2", "#c8321f", "#aab1bd"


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
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()
