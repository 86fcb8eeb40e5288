"""A combined fault beside its parts, where those were also run alone."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from vla_robust.reporting.cells import Cell
from vla_robust.reporting.comparisons import contrast, match
from vla_robust.reporting.results import Arm, Condition


def describe_combined(cells: Mapping[tuple[Arm, Condition], Cell]) -> Iterator[dict[str, Any]]:
    """Each is compared with its worst part. Being picked as the worst can only hide a further loss."""
    for (arm, whole), cell in cells.items():
        if len(names := _names(whole).split("+")) < 2 or not whole.settings.get("schedule"):
            continue
        own = [each for (owner, _), each in cells.items() if owner is arm]
        alone = {
            _names(each.condition): each
            for each in own
            if each.condition.settings.get("schedule") == whole.settings["schedule"]
        }
        parts = [alone[name] for name in names if name in alone]
        if len(parts) < len(names):
            continue
        worst = match(min(parts, key=lambda part: part.success.mean()), cell)
        clean = next((float(each.success.mean()) for each in own if each.condition.clean), None)
        together = math.prod(float(part.success.mean()) for part in parts)
        if worst.episodes:
            yield contrast([worst]) | {
                "arm": arm.label,
                "fault": whole.label,
                "against": worst.baseline.condition.label,
                "if_independent": min(1.0, together / clean ** (len(parts) - 1)) if clean else None,
            }


def _names(condition: Condition) -> str:
    return condition.fault.partition("@")[0]
