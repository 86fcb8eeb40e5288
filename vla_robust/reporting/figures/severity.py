"""Success against severity: a panel for each swept fault, and a curve for each variant."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from vla_robust.reporting.figures.chart import Chart, pages, panels
from vla_robust.reporting.figures.intervals import seed_key, seed_point, with_seeds
from vla_robust.reporting.figures.style import Look, looks

_MOST_TICKS = 10


def severity_charts(summary: Mapping[str, Any]) -> Iterator[Chart]:
    cells = {(cell["arm"], cell["fault"]): cell for cell in summary["cells"]}
    clean = [{"severity": 0, "fault": fault["label"]} for fault in summary["faults"] if fault["clean"]][:1]
    records = [
        record | {"sweep": curve["fault"], "severity": point["severity"], "clean": point in clean}
        for curve in summary["severities"]
        for point in (*clean, *curve["points"])
        if (cell := cells.get((curve["arm"], point["fault"])))
        for record in with_seeds(cell, cell, "success")
    ]
    axes = {curve["fault"]: curve["axis"] for curve in summary["severities"]}
    caption = "Success against severity, with 95% intervals." + " At 0 there is no fault." * bool(clean)
    caption += " Small points are training seeds." * bool(seed_key(records))
    for name, sweeps in pages("severity", list(axes), 8):
        own = [record for record in records if record["sweep"] in sweeps]
        shown = {sweep: axes[sweep] for sweep in sweeps}
        yield Chart(name, caption, own, partial(_draw, own, shown, looks(summary["arms"])))


def _draw(
    records: Sequence[Mapping[str, Any]], sweeps: Mapping[str, str], arms: Mapping[str, Look]
) -> Figure:
    arms = {arm: look for arm, look in arms.items() if any(record["arm"] == arm for record in records)}
    keys = {arm: look.line for arm, look in arms.items()} | seed_key(records)
    figure, every = panels(list(sweeps), keys, "Success (%)")
    for axes, (sweep, axis) in zip(every, sweeps.items(), strict=True):
        own = [record for record in records if record["sweep"] == sweep]
        values = sorted({record["severity"] for record in own})
        for rank, (arm, look) in enumerate(arms.items()):
            # Side by side, so that no interval hides another.
            offset = (rank - (len(arms) - 1) / 2) * (values[-1] - values[0]) * min(0.018, 0.07 / len(arms))
            whole, seeds = (
                np.array(
                    [
                        [each[key] for key in ("severity", "success", "low", "high")]
                        for each in own
                        if each["arm"] == arm and bool(each["seed"]) == of_seeds
                    ],
                    float,
                )
                .reshape(-1, 4)
                .T
                for of_seeds in (False, True)
            )
            axes.vlines(
                whole[0] + offset, 100 * whole[2], 100 * whole[3], look.colour, linewidth=0.7, alpha=0.55
            )
            axes.plot(seeds[0] + offset, 100 * seeds[1], **seed_point(look), zorder=4)
            axes.plot(
                whole[0] + offset, 100 * whole[1], **look.line, markersize=4 if len(every) == 1 else 3.2
            )
        axes.set_xlabel(axis)
        if np.diff(values).min() >= (values[-1] - values[0]) / _MOST_TICKS:
            axes.set_xticks(values, [f"{value:g}" for value in values])
    return figure
