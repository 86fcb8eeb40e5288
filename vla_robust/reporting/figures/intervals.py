"""Success, gains and costs: a row for each fault, with each variant's estimate, interval and seeds."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vla_robust.reporting.figures.chart import BELOW, LINE, Chart, add_axes, frame, pages, text_width
from vla_robust.reporting.figures.style import COLUMN, Look, looks, wrapped
from vla_robust.reporting.formats import fault_of

_Summary = Mapping[str, Any]
_TALLEST = 7.0
_LABEL_WIDTH = 20


def success_charts(summary: _Summary) -> Iterator[Chart]:
    records = [each for cell in summary["cells"] for each in with_seeds(cell, cell, "success")]
    caption = "Success under each fault, with 95% intervals."
    return interval_charts("success", caption, records, "success", "Success (%)", looks(summary["arms"]))


def gain_charts(summary: _Summary) -> Iterator[Chart]:
    return _differences("gains", [*summary["gains"], *summary["pooled"]], summary["baseline"], summary)


def cost_charts(summary: _Summary) -> Iterator[Chart]:
    """For a lone variant, which has no gains."""
    return _differences("costs", summary["costs"] if len(summary["arms"]) == 1 else [], "no fault", summary)


def _differences(name: str, entries: Sequence[_Summary], against: str, summary: _Summary) -> Iterator[Chart]:
    records = [each for entry in entries for each in with_seeds(entry, entry["success"], "difference")]
    caption = f"Paired change in success against {against}, with 95% intervals."
    axis = f"Success against {against} (points)"
    return interval_charts(name, caption, records, "difference", axis, looks(summary["arms"]))


def with_seeds(entry: _Summary, figures: _Summary, value: str) -> list[dict[str, Any]]:
    """A record of `figures`, and one of each training seed's `value`, which has no interval."""
    place = {"arm": entry["arm"], "fault": fault_of(entry)}
    count = figures.get("episodes") or figures["pairs"]
    whole = {"seed": None, "episodes": count, **{key: figures[key] for key in (value, "low", "high")}}
    return [place | whole, *(place | whole | seed | {"low": None, "high": None} for seed in entry["seeds"])]


def seed_key(records: Sequence[_Summary]) -> dict[str, dict[str, Any]]:
    """The legend's entry for the seeds' points, if there are any."""
    point = seed_point(Look("#555b66", "", ()))
    return {"one seed": point} if any(record.get("seed") for record in records) else {}


def seed_point(look: Look) -> dict[str, Any]:
    return {"color": look.colour, "marker": "o", "markersize": 2.4, "markeredgewidth": 0, "linestyle": "none"}


def interval_charts(
    name: str,
    caption: str,
    records: Sequence[dict[str, Any]],
    value: str,
    axis: str,
    look: Mapping[str, Look],
) -> Iterator[Chart]:
    """Each record has "arm", "fault", `value`, "low" and "high" as shares, and may have a "seed"."""
    arms = {arm: look[arm] for arm in look if any(record["arm"] == arm for record in records)}
    faults = list(dict.fromkeys(record["fault"] for record in records))
    lines = max((wrapped(fault, _LABEL_WIDTH).count("\n") + 1 for fault in faults), default=1)
    pitch = max(0.06 + 0.12 * lines, 0.07 + len(arms) * (0.115 if seed_key(records) else 0.075))
    pitch = max(pitch, min(1.4 * pitch, 1.2 / max(1, len(faults))))  # A few rows have room to spread.
    caption += " Small points are training seeds." * bool(seed_key(records))
    for page, shown in pages(name, faults, max(1, int(_TALLEST / pitch))):
        own = [record for record in records if record["fault"] in shown]
        yield Chart(page, caption, own, partial(_draw, own, value, axis, arms, shown, pitch))


def _draw(
    records: Sequence[_Summary],
    value: str,
    axis: str,
    arms: Mapping[str, Look],
    faults: Sequence[str],
    pitch: float,
) -> Figure:
    names, seeds = [wrapped(fault, _LABEL_WIDTH) for fault in faults], seed_key(records)
    left = min(max(map(text_width, names)) + 0.08, 0.6 * COLUMN)
    width, height = COLUMN - left - 0.1, max(0.4, pitch * len(faults))
    label = wrapped(axis, int(width / 0.056))
    bottom = BELOW + LINE * label.count("\n")
    figure = frame(bottom + height + 0.02, {arm: look.point for arm, look in arms.items()} | seeds)
    axes, step = add_axes(figure, left, bottom, width, height), (1 - 0.07 / pitch) / len(arms)
    for rank, (arm, look) in enumerate(arms.items()):
        offset, apart = (rank - (len(arms) - 1) / 2) * step, 0.022 / pitch * bool(seeds)
        for of_seeds in (False, True):
            own = [each for each in records if each["arm"] == arm and bool(each.get("seed")) == of_seeds]
            if not own:
                continue
            ys = [
                faults.index(each["fault"]) + offset + (1.3 * apart if of_seeds else -apart) for each in own
            ]
            xs = [100 * each[value] for each in own]
            axes.plot(xs, ys, **(seed_point(look) if of_seeds else look.point), clip_on=False, zorder=3)
            if not of_seeds:
                low, high = ([100 * each[end] for each in own] for end in ("low", "high"))
                axes.hlines(ys, low, high, look.colour, linewidth=1)
    for row in range(0, len(faults), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f3f3f3", linewidth=0, zorder=0)
    if value == "success":
        axes.set(xlim=(-3, 103), xticks=range(0, 101, 25))
    else:
        axes.axvline(0, color="black", linewidth=0.6)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    axes.set_yticks(range(len(faults)), names)
    axes.set(ylim=(len(faults) - 0.5, -0.5), xlabel=label)
    axes.tick_params(axis="y", length=0, labelsize=7.5)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    return figure
