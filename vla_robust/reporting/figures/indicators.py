"""Success against the physical indicators, since a remedy can raise both."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vla_robust.reporting.figures.chart import Chart, panels
from vla_robust.reporting.figures.style import SERIES, Look, looks

_MOST_PANELS, _MOST_KEYS = 4, 12
_DERIVED = ("unsafe_success", "drop_given_grasp", "joint_speed_steps")
"""They repeat another indicator, over other episodes or in another unit."""


def indicator_charts(summary: Mapping[str, Any]) -> Iterator[Chart]:
    cells, faults = summary["cells"], [fault["label"] for fault in summary["faults"]]
    caption = "Success against the most frequent harmful events, over whole episodes. The upper left is best."
    if len(summary["arms"]) == 1 and len(faults) <= _MOST_KEYS:
        by, keys = "fault", dict(zip(faults, SERIES, strict=False))
    else:
        clean = {fault["label"] for fault in summary["faults"] if fault["clean"]}
        by, keys = "arm", looks(summary["arms"])
        cells = [cell for cell in cells if cell["fault"] not in clean] or cells
        caption += " Faint marks are single faults, and bold ones their mean." * (len(cells) > len(keys))
    kinds = {
        name: kind for name, kind in summary["indicators"].items() if kind["harm"] and name not in _DERIVED
    }
    records = [
        {"arm": cell["arm"], "fault": cell["fault"], "success": cell["success"], "indicator": name} | measured
        for name in kinds
        for cell in cells
        if (measured := cell["indicators"]["episode"][name])["mean"] is not None
    ]
    most = {
        name: max((each["mean"] for each in records if each["indicator"] == name), default=0)
        for name in kinds
    }
    frequent = sorted(filter(most.get, kinds), key=lambda name: -most[name])[:_MOST_PANELS]
    if shown := {name: kind for name, kind in kinds.items() if name in frequent}:
        own = [record for record in records if record["indicator"] in shown]
        yield Chart("indicators", caption, own, partial(_draw, own, shown, by, keys))


def _draw(
    records: Sequence[Mapping[str, Any]], kinds: Mapping[str, Any], by: str, series: Mapping[str, Look]
) -> Figure:
    series = {label: look for label, look in series.items() if any(each[by] == label for each in records)}
    keys = {label: look.point for label, look in series.items()}
    figure, every = panels([kind["title"] for kind in kinds.values()], keys, "Success (%)")
    for axes, (name, kind) in zip(every, kinds.items(), strict=True):
        for label, look in series.items():
            own = [each for each in records if (each[by], each["indicator"]) == (label, name)]
            points = 100 * np.array([[each["mean"], each["success"]] for each in own])
            if len(points) > 1:
                axes.plot(*points.T, **look.point, markersize=2.8, alpha=0.45, clip_on=False)
            if len(points):
                axes.plot(*points.mean(axis=0), **look.point, markersize=5, zorder=3, clip_on=False)
        right = 107 * max(each["mean"] for each in records if each["indicator"] == name)
        axes.set(xlabel=kind["unit"], xlim=(-0.06 * right, right))
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter("{x:g}")
    return figure
