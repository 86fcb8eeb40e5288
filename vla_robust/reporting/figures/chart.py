"""A figure with its data, the frame that all figures share, and their files."""

import io
import math
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

from vla_robust.reporting.figures.style import COLUMN, RC, wrapped
from vla_robust.reporting.table_files import write_csv

_UNDATED: dict[str, Any] = {
    "pdf": {"CreationDate": None},
    "svg": {"Date": None, "Creator": None},
    "png": None,
}
LINE, BELOW, _KEY = 0.125, 0.35, 0.43
"""Inches for a line of text, for an axis's numbers and label, and for a key in a legend."""


@dataclass(frozen=True)
class Chart:
    name: str
    caption: str
    records: list[dict[str, Any]]
    """All that is drawn, for CSV and W&B. Shares lie in [0, 1]."""
    draw: Callable[[], Figure]

    def render(self, *formats: str, warning: str = "") -> list[bytes]:
        with _styled():
            figure, files = self.draw(), []
            if warning:
                figure.text(0.005, 0, warning, va="bottom", size=4.5, color="#b3261e")
            for kind in formats:
                figure.savefig(buffer := io.BytesIO(), format=kind, dpi=300, metadata=_UNDATED[kind])
                files.append(buffer.getvalue())
        return files


@contextmanager
def _styled() -> Iterator[None]:
    """The user's own Matplotlib settings, such as LaTeX for text, have no part."""
    with matplotlib.style.context(["default", RC]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # An SVG viewer has other fonts.
        yield


def write_charts(
    charts: Sequence[Chart], folder: Path, kinds: Collection[str], warning: str = ""
) -> dict[str, bytes]:
    """Write each as PDF, SVG and CSV, and return the SVGs. Older figures of these `kinds` are removed."""
    ours = re.compile(rf"({'|'.join(kinds)})(_\d+)?\.(pdf|svg|csv)")
    for path in folder.glob("*"):
        if ours.fullmatch(path.name):
            path.unlink()
    drawn = {}
    for chart in charts:
        pdf, drawn[chart.name] = chart.render("pdf", "svg", warning=warning)
        folder.mkdir(exist_ok=True)
        (folder / f"{chart.name}.pdf").write_bytes(pdf)
        (folder / f"{chart.name}.svg").write_bytes(drawn[chart.name])
        write_csv(chart.records, folder / f"{chart.name}.csv")
    return drawn


def pages[T](name: str, items: Sequence[T], most: int) -> Iterator[tuple[str, Sequence[T]]]:
    """`items` in even parts that each fit a page, named `name`, `name_2` and so on."""
    count = math.ceil(len(items) / most)
    for page in range(count):
        size = math.ceil(len(items) / count)
        yield f"{name}_{page + 1}" if page else name, items[page * size : (page + 1) * size]


def frame(height: float, keys: Mapping[str, Mapping[str, Any]]) -> Figure:
    """A figure with `height` inches under its legend. `keys` gives each label's arguments of `plot`.

    Figures are laid out by hand, since Matplotlib's layout engines would take most of a report's time.
    """
    labels = [wrapped(label, 44) for label in keys]
    widths = [text_width(label) + _KEY for label in labels]
    rows = next(
        rows
        for rows in range(1, len(labels) + 2)
        if rows > len(labels)
        or sum(map(max, np.array_split(widths, math.ceil(len(labels) / rows)))) <= COLUMN + 0.05
    )
    lines = min(rows, len(labels)) + sum(label.count("\n") for label in labels)
    figure = Figure((COLUMN, height + 0.14 * lines + 0.04))
    if keys:
        handles, columns = [Line2D([], [], **key) for key in keys.values()], math.ceil(len(labels) / rows)
        figure.legend(handles, labels, loc="upper center", ncols=columns, borderaxespad=0.15)
    return figure


def text_width(text: str) -> float:
    """In inches."""
    measure = partial(text_to_path.get_text_width_height_descent, prop=FontProperties(), ismath=False)
    return max(measure(line)[0] for line in text.split("\n")) / 72


def add_axes(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """At these inches. Its x label needs `BELOW` under it."""
    across, up = figure.get_size_inches()
    axes = figure.add_axes((left / across, bottom / up, width / across, height / up))
    axes.xaxis.set_label_coords(0.5, -0.175 / height)
    axes.yaxis.set_label_coords(-0.25 / width, 0.5)
    return axes


def panels(titles: Sequence[str], keys: Mapping[str, Mapping[str, Any]], y: str) -> tuple[Figure, list[Axes]]:
    """Titled panels of a share in percent, two abreast."""
    columns = min(2, len(titles))
    rows, titles = math.ceil(len(titles) / columns), [wrapped(title, 48 // columns) for title in titles]
    width, height = (COLUMN - 0.34) / columns - 0.14, 1.5 if columns == 1 else 1.05 if rows == 1 else 0.9
    pitch = BELOW + height + 0.12 + LINE * max(title.count("\n") + 1 for title in titles)
    figure, every = frame(pitch * rows - 0.05, keys), []
    for place, title in enumerate(titles):
        row, column = divmod(place, columns)
        axes = add_axes(
            figure, 0.4 + column * (width + 0.14), BELOW + (rows - 1 - row) * pitch, width, height
        )
        axes.set_title(title, y=1)
        axes.set(ylim=(-4, 104), yticks=range(0, 101, 25 * min(rows, 2)), ylabel="" if column else y)
        axes.tick_params(labelleft=not column)
        axes.grid(axis="y")
        every.append(axes)
    return figure, every
