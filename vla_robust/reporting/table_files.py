"""Write a table as Markdown, CSV and LaTeX. Labels are the user's, and stay text in each."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vla_robust.reporting.formats import one_line
from vla_robust.reporting.latex import latex_table


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    records: list[dict[str, Any]]
    """For CSV and W&B. Shares lie in [0, 1]."""
    header: list[str]
    lines: list[list[str]]
    """For Markdown and LaTeX. Shares are in percent."""
    labels: int
    """How many columns of `lines`, from the left, hold text."""


def write_table(table: Table, folder: Path, warning: str = "") -> None:
    """Write the three files, with `warning` after the caption. An empty table leaves none behind."""
    markdown, values, latex = (folder / f"{table.name}.{suffix}" for suffix in ("md", "csv", "tex"))
    if not table.records:
        for path in (markdown, values, latex):
            path.unlink(missing_ok=True)
        return
    caption = f"{table.caption} {warning}".strip()
    markdown.write_text(_markdown(table, caption), encoding="utf-8")
    latex.write_text(latex_table(table.header, table.lines, table.labels, caption), encoding="utf-8")
    write_csv(table.records, values)


def write_csv(records: Sequence[dict[str, Any]], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_inert, records[0]))
        writer.writerows(map(_inert, record.values()) for record in records)


def _inert(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first.

    Some split cells at semicolons, so the same holds after each of those.
    """
    return re.sub(r'(^|;)(?=[ "]*[=+\-@])', r"\1'", one_line(value)) if isinstance(value, str) else value


def _markdown(table: Table, caption: str) -> str:
    def escape(text: str) -> str:
        # Brackets make a link only when "(" follows, so intervals stay readable in the source.
        return re.sub(r"[\\`*_|<>&~$]|(?<=\])\(", r"\\\g<0>", one_line(text))

    def line(texts: Sequence[str]) -> str:
        return f"| {' | '.join(texts)} |\n"

    rule = ["---"] * table.labels + ["---:"] * (len(table.header) - table.labels)
    head, *body = (line([*map(escape, texts)]) for texts in (table.header, *table.lines))
    return f"{escape(caption)}\n\n{head}{line(rule)}{''.join(body)}"
