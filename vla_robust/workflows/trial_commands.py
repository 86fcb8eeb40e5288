"""The `lerobot-rollout` command of each trial on a sheet."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from vla_robust.deploy.command import rollout_command
from vla_robust.deploy.injection import injectable_fault
from vla_robust.errors import InputError
from vla_robust.sheets.blinding import coded, coded_exports
from vla_robust.sheets.plan import Plan, Trial, arm_label

_TRUST = "--policy.trust_remote_code=true"


def trial_commands(plan: Plan, trials: Sequence[Trial]) -> Iterator[str]:
    """For each trial, a comment that says what to set up, and the command under it.

    All policies and methods get the same draws of a fault at one placement, which keeps them paired.
    """
    settings, rollout = plan
    injected = _named_faults(settings["faults"]) | rollout.inject

    @cache
    def command(entry: str, task: str, placement: str, fault: str) -> str:
        seed = settings["placements"].index(placement)
        folder = rollout.exports.get(entry, entry)
        at_hand = entry in rollout.exports or Path(folder).is_dir()
        words = rollout_command(folder, injected.get(fault), rollout.onset, seed, task=task, at_hand=at_hand)
        return shlex.join([*words, *rollout.options])

    for trial in trials:
        entry = arm_label(settings, trial["policy"], trial["method"])
        task, placement, fault = trial["task"], trial["placement"], trial["fault"]
        about = settings["faults"][fault]["description"]
        by_hand = "" if fault in injected else f" (by hand: {about})" if about else " (by hand)"
        comment = f"# {trial['trial']}: {entry}, placement {placement}, {fault}{by_hand}"
        yield f"{' '.join(comment.split())}\n{command(entry, task, placement, fault)}"


def blind_commands(plan: Plan, trials: Sequence[Trial], key: Mapping[str, Any], folder: Path) -> list[str]:
    """As `trial_commands`, on copies of the exports in `folder` that go by their codes."""
    settings, rollout = plan
    labels = {code: arm_label(settings, **arm) for code, arm in key.items()}
    exports = {code: rollout.exports.get(label, label) for code, label in labels.items()}
    if not rollout.exports and not all(Path(export).is_dir() for export in exports.values()):
        exports = {}

    def commands(exports: Mapping[str, str]) -> list[str]:
        return list(trial_commands(Plan(coded(settings), replace(rollout, exports=dict(exports))), trials))

    commands(exports)  # The originals are checked, since an error about a copy would give its code away.
    found = commands(coded_exports(folder, exports))
    if any(_TRUST in command for command in found):  # On one code's alone, it would tell them apart.
        return [each if _TRUST in each else f"{each} {_TRUST}" for each in found]
    return found


def _named_faults(faults: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Labels that name a frame fault. One with a line about it is the operator's to carry out."""
    named = {}
    for label, about in faults.items():
        try:
            if not injectable_fault(label, None).schedule or not about["description"]:
                named[label] = label
        except InputError:
            continue
    return named
