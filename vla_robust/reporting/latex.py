"""A table in LaTeX that fits the page. Labels are the user's, and stay text."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence

from vla_robust.reporting.formats import one_line

_WIDEST = 108
"""Characters of small print across six inches."""
_LONGEST = 44
"""Lines on one page."""
_GAP = 2
_LABEL, _HEADING = 22, 9
"""The widths past which a label, and a heading over narrow figures, is wrapped."""
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After a line break, a bare [ or * would be read as its argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
    # pdfLaTeX has no text form of these, and labels such as π0 are common.
    | {
        letter: rf"\ensuremath{{\{name.capitalize() if letter.isupper() else name}}}"
        for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
        for name in [unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")]
    }
    | {"≤": r"\ensuremath{\leq}", "≥": r"\ensuremath{\geq}", "−": "$-$", "≈": r"\ensuremath{\approx}"}
    | {chr(ord("₀") + digit): rf"\textsubscript{{{digit}}}" for digit in range(10)}
)
_FIT = (
    r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0\par}"
)


def latex_table(header: Sequence[str], lines: Sequence[Sequence[str]], labels: int, caption: str) -> str:
    """In blocks no wider and no longer than a page, each with the headings and the `labels` first columns."""
    widths = [
        _width(title, [line[place] for line in lines], place < labels) for place, title in enumerate(header)
    ]
    blocks = [
        _block(
            [[line[place] for place in columns] for line in (header, *part)],
            [widths[place] for place in columns],
            labels,
        )
        for columns in _column_blocks(widths, labels)
        for part in _line_blocks(lines, widths)
    ]
    needs = "Needs the booktabs package, and graphicx to shrink to a line of under six inches."
    return f"% {one_line(caption)}\n% {needs}\n" + "\\medskip\n".join(blocks)


def _width(title: str, cells: Sequence[str], is_label: bool) -> int:
    widest = max(map(len, cells), default=0)
    word = min(max(map(len, title.split()), default=0), _LABEL)
    return max(min(widest, _LABEL) if is_label else widest, word, min(len(title), _HEADING))


def _column_blocks(widths: Sequence[int], labels: int) -> Iterator[list[int]]:
    room = max(_WIDEST - sum(widths[:labels]) - _GAP * labels, _WIDEST // 2)
    needed = sum(widths[labels:]) + _GAP * len(widths[labels:])
    even, block, used = needed / max(1, math.ceil(needed / room)), list[int](), 0
    for place in range(labels, len(widths)):
        if block and (used >= even or used + widths[place] > room):
            yield [*range(labels), *block]
            block, used = [], 0
        block.append(place)
        used += widths[place] + _GAP
    yield [*range(labels), *block]


def _line_blocks(lines: Sequence[Sequence[str]], widths: Sequence[int]) -> Iterator[list[Sequence[str]]]:
    block, used = list[Sequence[str]](), 0
    for line in lines:
        height = max(
            math.ceil(1.3 * len(text) / width) if len(text) > width else 1
            for text, width in zip(line, widths, strict=True)
        )
        if block and used + height > _LONGEST:
            yield block
            block, used = [], 0
        block.append(line)
        used += height
    yield block


def _block(lines: Sequence[Sequence[str]], widths: Sequence[int], labels: int) -> str:
    def cell(text: str, place: int, is_heading: bool) -> str:
        escaped = one_line(text).translate(_ESCAPES)
        if place >= labels and not is_heading:
            return re.sub(r"-(?=\d)", "$-$", escaped)
        if len(text) <= widths[place]:
            return escaped
        if max(map(len, text.split())) > widths[place]:
            escaped = r"\allowbreak{}".join(
                piece.translate(_ESCAPES) for piece in re.findall(r"[^\W_]{0,12}.", one_line(text))
            )
        side = "raggedright" if place < labels else "raggedleft"
        ems = max(0.53 * widths[place], 0.65 * min(max(map(len, text.split())), 13))  # Letters can be wide.
        box = rf"\parbox[{'b' if is_heading else 't'}]{{{ems:.1f}em}}"
        return rf"{box}{{\{side}\strut {escaped}\strut}}"

    head, *body = (
        " & ".join(cell(text, place, number == 0) for place, text in enumerate(line)) + r" \\"
        for number, line in enumerate(lines)
    )
    columns = "l" * labels + "r" * (len(widths) - labels)
    opening = r"{\centering\footnotesize\setlength{\tabcolsep}{4pt}\sbox0{%"
    parts = [
        opening,
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        head,
        r"\midrule",
        *body,
        r"\bottomrule",
    ]
    return "\n".join([*parts, r"\end{tabular}}%", _FIT]) + "\n"
