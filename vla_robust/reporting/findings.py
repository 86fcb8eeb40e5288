"""The few results that a report opens with."""

from collections.abc import Iterator, Mapping
from typing import Any

from vla_robust.records.runs import TRIALS
from vla_robust.reporting.formats import change, listed, number

WITHHELD = "withheld"
"""The verdict on an indicator that fell, but not clearly where the robot did as much as its partner."""
WHY_WITHHELD = "lower, but perhaps only because the robot does less"

ANYTIME = (
    "The number of {unit}s may depend on their results, so all intervals and p-values are anytime-valid: "
    "wider than those of a fixed sample, and right wherever one stops."
)


def is_real(summary: Mapping[str, Any]) -> bool:
    return summary.get("kind") == TRIALS


def advice_lines(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """For each comparison that may stop early, what to do, and the evidence."""
    for entry in summary["sequential"]:
        if entry["verdict"] == "go on" and not summary["anytime"]:  # A fixed sheet has verdicts of its own.
            continue
        arm, baseline = entry["arm"], summary["baseline"]
        said = {
            "better": f"stop: {arm} is better",
            "worse": f"stop: {baseline} is better",
            "no difference": "stop: no difference worth having",
        }.get(entry["verdict"], "go on")
        faults = entry["faults"][0] if len(entry["faults"]) == 1 else f"{len(entry['faults'])} faults"
        found = f"{change(entry)} points" if entry["pairs"] else "not known"
        why = f"The {entry['measure']} of {arm} against {baseline} ({faults}) is "
        why += f"{found} after {entry['pairs']} pairs."
        if entry["verdict"] == "no difference":
            why += f" That is within {number(entry['margin'])} points."
        if entry["verdict"] == "go on" and entry["waiting"]:
            why += f" Another {entry['waiting']} will count once the other faults and tasks have caught up."
        if entry["verdict"] == "go on" and summary["finished"]:
            why += f" The {'sheet' if is_real(summary) else 'run'} has ended, so going on takes "
            why += "a second one." if is_real(summary) else "more `episodes`."
        yield said, why


def scope(summary: Mapping[str, Any]) -> Iterator[str]:
    """What the verdicts are about."""
    seeds = {arm["label"]: 1 for arm in summary["arms"]}
    for cell in summary["cells"]:
        seeds[cell["arm"]] = max(seeds[cell["arm"]], len(cell["seeds"]))
    yield from seed_scope(seeds, summary["baseline"])
    if summary["anytime"]:
        yield ANYTIME.format(unit="trial" if is_real(summary) else "episode")


def seed_scope(seeds: Mapping[str, int], baseline: str) -> Iterator[str]:
    """`seeds` has the number of checkpoints of each variant."""
    for count in sorted(set(seeds.values()) - {1}):
        arms = [arm for arm in seeds if seeds[arm] == count]
        yield f"The intervals of {listed(arms)} include the variation between {count} training seeds."
    lone = [arm for arm in seeds if seeds[arm] == 1]
    if lone and (len(lone) == len(seeds) or lone != [baseline]):
        which = "Each verdict" if len(lone) == len(seeds) else f"A verdict on {listed(lone)}"
        yield f"{which} is about that checkpoint only: another training seed may give another result."
    elif lone:
        yield f"{lone[0]} is one checkpoint."


def shown_indicators(summary: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that the environment never measured. A sheet keeps them, since it has their columns."""
    measured = [cell["indicators"]["episode"] for cell in summary["cells"]]
    return {
        name: kind
        for name, kind in summary["indicators"].items()
        if is_real(summary) or any(each[name]["episodes"] for each in measured)
    }


def unrecorded(summary: Mapping[str, Any], comparison: Mapping[str, Any]) -> bool:
    """Whether no harmful event was measured, or recorded by the operator, on both sides of any pair."""
    paired = comparison["indicators"]["episode"]
    return not any(paired[name] for name, kind in summary["indicators"].items() if kind["harm"])


def overall(summary: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each policy and method's widest comparison with the baseline: pooled, its one fault, or else clean."""
    clean = {fault["label"] for fault in summary["faults"] if fault["clean"]}
    ranked = [*summary["pooled"], *sorted(summary["gains"], key=lambda entry: entry["fault"] in clean)]
    widest = {entry["arm"]: entry for entry in reversed(ranked)}
    return [widest[arm["label"]] for arm in summary["arms"] if arm["label"] in widest]


def clear_indicators(summary: Mapping[str, Any], comparison: Mapping[str, Any]) -> dict[str, list[str]]:
    """The titles of the indicators that are worse, of those that are better, and of those withheld."""
    found: dict[str, list[str]] = {"worse": [], "better": [], WITHHELD: []}
    for name, indicator in summary["indicators"].items():
        judged = {
            scope: entries[name] for scope, entries in comparison["indicators"].items() if entries[name]
        }
        for verdict, titles in found.items():
            if scopes := [scope for scope, paired in judged.items() if paired["verdict"] == verdict]:
                suffix = "" if len(scopes) == len(judged) else f" ({scopes[0]} only)"
                titles.append(indicator["title"].lower() + suffix)
    return found


def worse_elsewhere(summary: Mapping[str, Any], comparison: Mapping[str, Any]) -> list[str]:
    """What gets worse with one fault, or with none, although `comparison` does not show it."""

    def worse(entry: Mapping[str, Any], name: str) -> bool:
        judged = [entry[name]] if name == "success" else [e[name] for e in entry["indicators"].values()]
        return any(paired and paired["verdict"] == "worse" for paired in judged)

    titles = {"success": "success"} | {name: kind["title"] for name, kind in summary["indicators"].items()}
    own = [entry for entry in summary["gains"] if entry["arm"] == comparison["arm"]]
    return [
        f"{title.lower()} ({', '.join(faults)})"
        for name, title in titles.items()
        if not worse(comparison, name) and (faults := [entry["fault"] for entry in own if worse(entry, name)])
    ]
