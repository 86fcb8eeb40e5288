"""The few results that a report opens with."""

from collections.abc import Mapping
from typing import Any


def overall(summary: Mapping[str, Any]) -> list[dict[str, Any]]:
    """For each arm but the baseline, its widest comparison: pooled, or else its one fault, or else clean."""
    clean = {fault["label"] for fault in summary["faults"] if fault["clean"]}
    ranked = [*summary["pooled"], *sorted(summary["gains"], key=lambda entry: entry["fault"] in clean)]
    widest = {entry["arm"]: entry for entry in reversed(ranked)}
    return [widest[arm["label"]] for arm in summary["arms"] if arm["label"] in widest]


def clear_indicators(summary: Mapping[str, Any], comparison: Mapping[str, Any]) -> dict[str, list[str]]:
    """The titles of the indicators that are worse, and of those that are better."""
    found: dict[str, list[str]] = {"worse": [], "better": []}
    for name, indicator in summary["indicators"].items():
        for verdict, titles in found.items():
            scopes = [
                scope
                for scope, entries in comparison["indicators"].items()
                if entries[name] and entries[name]["verdict"] == verdict
            ]
            if scopes:
                titles.append(indicator["title"] + ("" if len(scopes) > 1 else f" ({scopes[0]})"))
    return found
