"""The few plain sentences that a report opens with."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from vla_robust.metrics.seeds import seeds_needed
from vla_robust.metrics.statistics import ALPHA, states_needed
from vla_robust.reporting.findings import clear_indicators, is_real, overall, scope, worse_elsewhere
from vla_robust.reporting.formats import change, listed, number

SMALL = 0.05
"""A difference in success that is not worth more episodes."""
_SLOWER = 1.5
"""The multiple of the baseline's latency that is more than a busy machine's noise."""
_ANYTIME_COST = 1.8
"""About how many times a fixed sample the anytime-valid test may need, at the same power."""
_MOST_UNCLEAR = 2
_Entry = Mapping[str, Any]


def opening(summary: _Entry) -> dict[str, str]:
    """What hurts most, what helps, what that costs, what is unclear, and what the verdicts are about."""
    compared = sorted(overall(summary), key=lambda entry: -entry["success"]["difference"])
    helping = [entry for entry in compared if entry["success"]["verdict"] == "better"]
    sentences = {
        "hurts": _hurts(summary),
        "helps": _helps(summary, compared, helping),
        "costs": (_cost(summary, each) for each in helping if each is helping[0] or _worse(summary, each)),
        "unclear": _unclear(summary, compared),
        "scope": scope(summary),
    }
    return {topic: text for topic, found in sentences.items() if (text := " ".join(found))}


def _own_costs(summary: _Entry) -> list[_Entry]:
    own = [entry for entry in summary["costs"] if entry["arm"] == summary["baseline"]]
    return sorted(own, key=lambda entry: entry["success"]["difference"])


def _hurts(summary: _Entry) -> Iterator[str]:
    costs, baseline = _own_costs(summary), summary["baseline"]
    harmful = [entry for entry in costs if entry["success"]["verdict"] == "worse"]
    if not costs:
        yield "No fault was run beside a clean condition, so what each costs is not known."
    elif not harmful:
        yield f"No fault clearly lowers the success of {baseline}."
    else:
        paired = harmful[0]["success"]
        worst = [
            each["fault"]
            for each in harmful
            if math.isclose(each["success"]["difference"], paired["difference"])
        ]
        yield f"The most harm comes from {listed(worst)}: the success of {baseline} falls {_from_to(paired)}."
        if others := [entry["fault"] for entry in harmful[len(worst) :]]:
            yield f"It also clearly falls under {listed(others)}."


def _helps(summary: _Entry, compared: Sequence[_Entry], helping: Sequence[_Entry]) -> Iterator[str]:
    for entry in helping[:1]:
        gain = f"{_from_to(entry['success'])}: {change(entry['success'])} points"
        yield f"{entry['arm']} raises success {_under(summary, entry)} {gain}."
    if rest := [f"{each['arm']} ({number(each['success']['difference'], sign='+')})" for each in helping[1:]]:
        yield f"So {'do' if len(rest) > 1 else 'does'} {listed(rest)}."
    if compared and not helping:
        yield f"Nothing is clearly better than {summary['baseline']} in overall success."
    for entry in (entry for entry in compared if entry not in helping):
        own = [each for each in summary["gains"] if each["arm"] == entry["arm"]]
        if faults := [each["fault"] for each in own if each["success"]["verdict"] == "better"]:
            yield f"{entry['arm']} helps under {listed(faults)}."
        if entry["success"]["verdict"] == "worse":
            yield f"{entry['arm']} lowers success {_under(summary, entry)} {_from_to(entry['success'])}."


def _worse(summary: _Entry, entry: _Entry) -> list[str]:
    return [*clear_indicators(summary, entry)["worse"], *worse_elsewhere(summary, entry)]


def _cost(summary: _Entry, entry: _Entry) -> str:
    arm, clean = entry["arm"], {fault["label"] for fault in summary["faults"] if fault["clean"]}
    parts = [
        f"changes success with no fault by {change(each['success'])} points"
        for each in summary["gains"]
        if each["arm"] == arm and each["fault"] in clean and each is not entry
    ]
    if worse := _worse(summary, entry):
        parts.append(f"is worse in {listed(worse)}")
    elif any(paired for scope in entry["indicators"].values() for paired in scope.values()):
        parts.append("is not clearly worse in any indicator")
    times = [
        each["multiple"]
        for each in summary["latency"]
        if (each["arm"], each["fault"]) == (arm, entry["fault"])
    ]
    if times and (times[0] or 0) >= _SLOWER:
        parts.append(f"takes {times[0]:.1f} times as long for each replan")
    return f"{arm} {listed(parts)}." if parts else f"What {arm} costs was not measured."


def _unclear(summary: _Entry, compared: Sequence[_Entry]) -> Iterator[str]:
    """The variants' widest comparisons, or else those by fault. For a lone variant, the faults' costs."""

    def open_among(entries: Sequence[_Entry]) -> list[_Entry]:
        found = [entry for entry in entries if entry["success"]["verdict"] == "unclear"]
        return sorted(found, key=lambda entry: -abs(entry["success"]["difference"]))

    def subject(entry: _Entry) -> str:
        if not compared:
            return f"the cost of {entry['fault']}"
        return f"the gain of {entry['arm']} {_under(summary, entry)}"

    unclear = open_among(compared) or open_among(summary["gains"] if compared else _own_costs(summary))
    for entry in unclear[:_MOST_UNCLEAR]:
        family = next(summary[name] for name in ("pooled", "gains", "costs") if entry in summary[name])
        settle = _to_settle(summary, entry, ALPHA / len(family))
        yield f"T{subject(entry)[1:]} is {change(entry['success'])} points: {settle}."
    if rest := unclear[_MOST_UNCLEAR:]:
        yield f"Also unclear: {listed([*map(subject, rest)], 1)}."


def _to_settle(summary: _Entry, entry: _Entry, alpha: float) -> str:
    paired, states = entry["success"], entry["states"]
    if max(-paired["low"], paired["high"]) <= SMALL:
        return f"any difference is under {100 * SMALL:g} points"
    size = max(abs(paired["difference"]), SMALL)
    aim = "a difference of that size" if size > SMALL else f"a difference of {100 * SMALL:g} points"
    # If every pair tied, a true difference of this size would still make some of them differ.
    spread = max(entry["spread"], math.sqrt(size * (1 - size) / (paired["pairs"] / states)))
    needed, wants = states_needed(size, spread, alpha) * (_ANYTIME_COST if summary["anytime"] else 1), []
    means = np.array([seed["difference"] for seed in entry["seeds"]])
    if len(means) > 1 and (seeds := seeds_needed(means, size, alpha)) > len(means):
        wants.append(f"{_rounded(seeds)} training seeds (now {len(means)})")
    if needed > states or not wants:
        unit = "pairs of trials" if is_real(summary) else "episodes"
        wants.append(f"{_rounded(max(needed, 1.5 * states))} {unit} for each fault (now {states})")
    return f"to show {aim} would take about {' and '.join(wants)}"


def _under(summary: _Entry, entry: _Entry) -> str:
    if entry["fault"] is None:
        return f"over {len(entry['faults'])} faults"
    clean = any(fault["clean"] and fault["label"] == entry["fault"] for fault in summary["faults"])
    return "with no fault" if clean else f"under {entry['fault']}"


def _from_to(paired: _Entry) -> str:
    return f"from {number(paired['baseline'])}% to {number(paired['candidate'])}%"


def _rounded(count: float) -> str:
    """Upward, to two digits."""
    unit = 10 ** max(0, math.floor(math.log10(count)) - 1)
    return f"{math.ceil(count / unit) * unit:,}"
