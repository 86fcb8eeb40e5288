"""How numbers and labels are written, the same in the terminal, the tables and the page."""

from collections.abc import Mapping, Sequence
from typing import Any

MISSING = "n/a"
ARM = "Policy/method"
"""The heading of the column that the summary and the CSV files call "arm"."""


def number(value: float | None, share: bool = True, sign: str = "") -> str:
    """A share in percent or points, or else a size to three decimals. `sign="+"` always writes the sign."""
    if value is None:
        return MISSING
    # Round-off goes first, or one mean summed in two orders could fall on either side of a tie.
    return f"{round(100 * value, 9):{sign}z.1f}" if share else f"{round(value, 9):{sign}z.3f}"


def significant(value: float | None, digits: int = 3) -> str:
    """For a figure of any size, such as a loss."""
    return MISSING if value is None else f"{value:z#.{digits}g}".rstrip(".")


def milliseconds(seconds: float | None) -> str:
    return MISSING if seconds is None else f"{1000 * seconds:.1f}"


def interval(entry: Mapping[str, Any], share: bool = True, sign: str = "") -> str:
    return f"[{number(entry['low'], share, sign)}, {number(entry['high'], share, sign)}]"


def rate(cell: Mapping[str, Any]) -> str:
    return f"{number(cell['success'])} {interval(cell)}"


def change(paired: Mapping[str, Any] | None, share: bool = True) -> str:
    if paired is None:
        return MISSING
    return f"{number(paired['difference'], share, '+')} {interval(paired, share, '+')}"


def p_value(p: float | None) -> str:
    return MISSING if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def half_point(curve: Mapping[str, Any]) -> str:
    """The severity at which half of the clean success is lost. Nothing is said of what was not run."""
    if curve["half_is"] is None:
        return MISSING
    below, above = f"<{curve['first']:g}", f">{curve['last']:g}"

    def shown(key: str, outside: str) -> str:
        return (
            outside if curve[key] is None else f"{curve[key]:.3g}" if curve[key] < 1 else f"{curve[key]:.1f}"
        )

    estimate = shown("half", below if curve["half_is"] == "below" else above)
    if curve["half_low"] == curve["last"] or curve["half_high"] == curve["first"]:
        return estimate
    return f"{estimate} [{shown('half_low', below)}, {shown('half_high', above)}]"


def intervals_are(summary: Mapping[str, Any]) -> str:
    """What the intervals of rates are, for a caption."""
    if summary["anytime"]:
        return "95% anytime-valid intervals"
    return "95% intervals" if any(arm["seeds"] for arm in summary["arms"]) else "95% Wilson intervals"


def fault_of(comparison: Mapping[str, Any]) -> str:
    return (
        f"{len(comparison['faults'])} faults pooled" if comparison["fault"] is None else comparison["fault"]
    )


def listed(names: Sequence[str], most: int = 3) -> str:
    if len(names) > most + 1:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def one_line(text: str) -> str:
    """Without line breaks or control codes, which would break a table or steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
