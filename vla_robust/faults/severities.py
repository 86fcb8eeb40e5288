"""Spells out a sweep over a fault's number, such as `fog:2..8` or `delay_wrist:4/8/16`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from vla_robust.core.numbers import whole_number
from vla_robust.errors import InputError
from vla_robust.faults.catalogue import parse_part

MOST_VALUES = 100
_SWEPT = re.compile(r"(?<=:)[^+]*(?:\.\.|/)[^+]*")


def spell_out(entry: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The entry once for each value of its sweep, or as it is. The swept parts of a fault move together."""
    text, severity, label = (entry.get(key) for key in ("fault", "severity", "label"))
    names, at, schedule = "".join(text.lower().split()).partition("@") if isinstance(text, str) else [""] * 3
    by_key = isinstance(severity, list | tuple | range) or bool(re.search(r"\.\.|/", str(severity)))
    sweeps = [_values(each) for each in (*_SWEPT.findall(names), *([severity] if by_key else []))]
    if not sweeps:
        yield dict(entry)
        return
    if any(values != sweeps[0] for values in sweeps):
        raise InputError(
            f"The swept parts of {text!r} move together, so they need the same values. Give them the same, "
            "or sweep one and list it once for each value of the other."
        )
    for value in sweeps[0]:
        own, parts = dict(entry), _SWEPT.sub(value, names)
        if by_key:
            own["severity"] = value
        if names:
            own["fault"] = parts + at + schedule
        if isinstance(label, str) and label.strip():
            own["label"] = f"{label.strip()}:{value}"
        elif by_key and names and not label:
            own["label"] = "+".join(_numbered(part, value) for part in parts.split("+")) + at + schedule
        yield own


def _numbered(part: str, severity: str) -> str:
    return f"{part}:{severity}" if ":" not in part and "severity" in parse_part(part).accepts else part


def _values(sweep: Any) -> list[str]:
    terms: Sequence[Any] = sweep.split("/") if isinstance(sweep, str) else sweep
    values: list[str] = []
    for term in terms:
        first, is_range, last = str(term).strip().partition("..")
        if is_range:
            low = whole_number(f"The start of the range {term!r}", first, 0)
            high = whole_number(f"The end of the range {term!r}", last, low, low + MOST_VALUES - 1)
            values += map(str, range(low, high + 1))
        else:
            values.append(first)
    if not values or not all(values):
        raise InputError(f"The sweep {sweep!r} lacks a value. Write a range, as 2..8, or values, as 2/5/8.")
    return values
