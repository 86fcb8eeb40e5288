"""How figures look. A variant has a marker and a line of its own besides its colour, so grey print works."""

import re
import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vla_robust.core.seeding import keyed_seed
from vla_robust.reporting.formats import one_line

COLUMN = 3.4
"""Inches: one column of a two-column paper."""
RC: dict[Any, Any] = {
    "font.size": 7.5,
    "axes.titlesize": 7.5,
    "axes.titlepad": 3,
    "axes.labelpad": 2,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "lines.markeredgewidth": 0.8,
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in (("major.size", 2), ("major.pad", 2))},
    **{
        f"{axis}tick.{key}": value for axis in "xy" for key, value in (("major.width", 0.6), ("labelsize", 7))
    },
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.4,
    "legend.handlelength": 2.4,
    "legend.borderpad": 0.1,
    "legend.labelspacing": 0.3,
    "figure.labelsize": 7.5,
    "text.parse_math": False,  # A label's dollar signs are text.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "vla_robust",  # Otherwise the same data gives a different file each time.
}

_GREY = "#555b66"
_COLOURS = (
    *(_GREY, "#0072b2", "#d55e00", "#009e73", "#9a4fb5", "#d99a00", "#3fa5dd"),
    *("#cc5c8f", "#8a6d1d", "#1f2f7a", "#7a9a01", "#a31621"),
    *("#007c83", "#e0457b", "#5a3fc0", "#b5651d", "#2e8b2e", "#8c2d6b", "#4c78c8", "#f08030"),
)
_MARKERS = "osD^vPX<>ph*"
_DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (2.5, 1), (7, 2), (3, 1, 1, 1, 1, 1))
_USUAL = (
    ("frozen", "before"),
    ("salt", "after"),
    ("anchor", "blackout"),
    ("restore", "corruptions"),
    ("actmad", "finetune"),
    ("self_training", "robust", "one_shot"),
    ("realign", "delayed"),
    ("bid", "dart"),
    ("hold", "combined"),
    ("mask", "patch_defence"),
    ("mean_embedding", "fla"),
    ("median_ensemble",),
)
"""The methods and recipes that have each colour."""


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str
    dashes: tuple[float, ...]
    filled: bool = True

    @property
    def point(self) -> dict[str, Any]:
        """Arguments of `plot`, as is `line`."""
        face = self.colour if self.filled else "white"
        return {"color": self.colour, "marker": self.marker, "markerfacecolor": face, "linestyle": "none"}

    @property
    def line(self) -> dict[str, Any]:
        return self.point | {"linestyle": (0, self.dashes) if self.dashes else "-"}


SERIES = [Look(colour, marker, ()) for colour, marker in zip(_COLOURS, _MARKERS, strict=False)]
"""For what is no variant, such as the faults of a lone one."""


def looks(arms: Sequence[Mapping[str, Any]]) -> dict[str, Look]:
    """By label. Colour follows the method's name in the rows, or the policy's if only policies differ.

    So it is the same in every report, unless two names in one would share it.
    """
    by = "policy" if len({arm["method"] for arm in arms}) == 1 < len(arms) else "method"
    slots = _slots({arm[by] for arm in arms})
    found, crossed, taken = {}, len(slots) < len(arms), set[int]()
    for name, slot in slots.items():
        # Variants of one colour, such as a method on two policies, differ in line and in fill.
        for rank, arm in enumerate(arm for arm in arms if arm[by] == name):
            if rank % 2 == 0:
                taken.add(marker := _free(slot % len(_MARKERS), range(len(_MARKERS)), taken))
            dashes = _DASHES[(rank if crossed else slot) % len(_DASHES)]
            found[arm["label"]] = Look(_COLOURS[slot], _MARKERS[marker], dashes, rank % 2 == 0)
    return {arm["label"]: found[arm["label"]] for arm in arms}


def _slots(names: set[str]) -> dict[str, int]:
    """Each name's place in `_COLOURS`. Those that are not usual draw from colours of their own."""
    usual = {name: slot for slot, group in enumerate(_USUAL) for name in group}
    slots: dict[str, int] = {}
    for name in sorted(names, key=lambda name: (name not in usual, name)):
        drawn = len(_USUAL) + keyed_seed(name) % (len(_COLOURS) - len(_USUAL))
        slots[name] = _free(usual.get(name, drawn), range(len(_COLOURS)), slots.values())
    return slots


def _free(first: int, choices: range, taken: Collection[int]) -> int:
    return next((each for each in (*choices[first:], *choices[1:first]) if each not in taken), first)


def wrapped(label: str, width: int) -> str:
    """In lines of `width` characters, broken after a sign such as + if there is no space."""
    text = one_line(label)
    lines = [""]
    for piece in (
        each for word in _pieces(text) for each in textwrap.wrap(word, width, drop_whitespace=False)
    ):
        if lines[-1] and len((lines[-1] + piece).rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    return "\n".join(line.strip() for line in lines)


def _pieces(text: str) -> list[str]:
    return re.findall(r"[^ +/@]*[ +/@]+|[^ +/@]+", text)
