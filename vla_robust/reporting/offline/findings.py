"""What the figures say in plain sentences, and the commands that follow from them."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from vla_robust.reporting.findings import WITHHELD, seed_scope
from vla_robust.reporting.offline.cameras import NO_EFFECT, PARTS

HOLDS = 0.05
"""A method that holds the arm at a larger share of the replans is not ranked by its shift."""
WHY_WITHHELD = "a smaller shift means nothing for a policy that ignores its cameras, or an arm that is held"
LIMITS = (
    "The arm did not move here, so this cannot tell how often it would finish the task, or which of two "
    "policies would do so more often. It ranks the faults and the remedies of one policy."
)
Summary = Mapping[str, Any]


def findings(summary: Summary) -> list[dict[str, Any]]:
    """Each has its `text`, and says whether it is a `warning` against trusting the small shifts."""
    found = []
    for policy in summary["policies"]:
        who = policy["label"] if len(summary["policies"]) > 1 else "The policy"
        found += [{"text": text, "warning": True} for text in _warnings(policy, who)]
        texts = (*_cameras(policy, who), *_faults(summary, policy, who))
        found += [{"text": text, "warning": False} for text in texts]
    if changes := [*_changes(summary)]:
        seeds = {arm["label"]: len(arm["seeds"]) or 1 for arm in summary["arms"]}
        changes += seed_scope(seeds, summary["baseline"])
    return found + [{"text": text, "warning": False} for text in changes]


def worst_cells(summary: Summary, policy: str) -> list[Mapping[str, Any]]:
    """Those of the policy's first method under each fault, the largest shift first."""
    arm = next(arm["label"] for arm in summary["arms"] if arm["policy_label"] == policy)
    faults = {fault["label"] for fault in summary["faults"] if not fault["clean"]}
    own = [cell for cell in summary["cells"] if cell["arm"] == arm and cell["fault"] in faults]
    return sorted(own, key=lambda cell: -cell["action_shift"])


def one_severity_each(summary: Summary, entries: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Of those whose faults differ only in severity, the first."""
    kinds = {point["fault"]: sweep["fault"] for sweep in summary["severities"] for point in sweep["points"]}
    first: dict[str, Mapping[str, Any]] = {}
    for entry in entries:
        first.setdefault(kinds.get(entry["fault"], entry["fault"]), entry)
    return [*first.values()]


def overall(summary: Summary) -> list[Mapping[str, Any]]:
    """Each variant against the baseline: over all faults, or under the only one."""
    faults = {fault["label"] for fault in summary["faults"] if not fault["clean"]}
    return summary["pooled"] or [entry for entry in summary["gains"] if entry["fault"] in faults]


def _warnings(policy: Mapping[str, Any], who: str) -> Iterator[str]:
    for camera in () if _needs_no_one_camera(policy) else policy["cameras"]:
        name, shift = camera["name"], camera["action_shift"]
        if camera["effect"] == "none":
            yield f"The {name} camera has no effect on {_object(who)}: black frames shift it by {shift:.2f}."
        elif camera["effect"] != "clear":
            yield (
                f"The {name} camera has little effect on {_object(who)}: black frames shift it by "
                f"{shift:.2f}, and other sampling noise alone by {policy['sampling_spread']:.2f}."
            )
    if policy["ignores_cameras"]:
        nearly = "all but " * any(
            each["effect"] != "none" for each in (*policy["cameras"], policy["all_black"])
        )
        yield (
            f"{who} {nearly}ignores its cameras, so its small shifts are not robustness. It goes by the "
            "arm's state, and may not notice an object that has moved."
        )
    if not policy["follows_recording"]:
        yield (
            f"{who} does not follow this recording: its error on clean frames is "
            f"{policy['action_error']:.2f}, and always sending the mean action gives "
            f"{policy['constant_error']:.2f}. Check that it was trained on this robot and task, and that "
            "each camera is the right one."
        )


def _needs_no_one_camera(policy: Mapping[str, Any]) -> bool:
    """Its cameras stand in for each other, as after training with blackouts."""
    return not policy["ignores_cameras"] and all(each["effect"] != "clear" for each in policy["cameras"])


def _object(who: str) -> str:
    return "the policy" if who == "The policy" else who


def _cameras(policy: Mapping[str, Any], who: str) -> Iterator[str]:
    if policy["ignores_cameras"]:
        return
    first, *rest = sorted(policy["cameras"], key=lambda camera: -camera["action_shift"])
    if _needs_no_one_camera(policy):
        yield (
            f"{who} can do without any one camera: black frames from one shift the actions by at most "
            f"{first['action_shift']:.2f}, and from all by {policy['all_black']['action_shift']:.2f}."
        )
        return
    peak = max(first["black"], key=lambda point: point["action_shift"])["time"]
    others = ", ".join(f"{camera['action_shift']:.2f} for {camera['name']}" for camera in rest)
    yield (
        f"{who} leans {'most ' * bool(rest)}on the {first['name']} camera. Black frames from it shift the "
        f"actions by {first['action_shift']:.2f}{f' (against {others})' * bool(rest)}, most at "
        f"{peak - 0.5 / PARTS:.0%} to {peak + 0.5 / PARTS:.0%} of the episode."
    )


def _faults(summary: Summary, policy: Mapping[str, Any], who: str) -> Iterator[str]:
    floor = max(NO_EFFECT, policy["sampling_spread"])
    harmful = [cell for cell in worst_cells(summary, policy["label"]) if cell["action_shift"] > floor]
    if worst := one_severity_each(summary, harmful)[:3]:
        named = ", ".join(f"{cell['fault']} ({cell['action_shift']:.2f})" for cell in worst)
        yield f"The faults that shift {_object(who)} most: {named}."


def _changes(summary: Summary) -> Iterator[str]:
    clean = {fault["label"] for fault in summary["faults"] if fault["clean"]}
    costs = {entry["arm"]: entry for entry in summary["gains"] if entry["fault"] in clean}
    for entry in overall(summary):
        shift, faults = entry["action_shift"], entry["fault"] or f"{len(entry['faults'])} faults"
        sizes = f"from {shift['baseline']:.2f} to {shift['candidate']:.2f} under {faults}"
        if entry["held"] > HOLDS:
            text = f"holds the arm at {entry['held']:.0%} of the replans under {faults}, so it is not ranked"
        else:
            text = {
                "smaller": f"shrinks the shift {sizes}",
                "larger": f"enlarges the shift {sizes}",
                "unclear": f"takes the shift {sizes}, which is unclear from {shift['pairs']} pairs",
                WITHHELD: f"takes the shift {sizes}, but it ignores its cameras",
            }[shift["verdict"]]
        if cost := costs.get(entry["arm"]):
            error = cost["action_error"]
            text += (
                f". On clean frames the error against the recording goes from {error['baseline']:.2f} to "
                f"{error['candidate']:.2f}"
            )
        yield f"Against {summary['baseline']}, {entry['arm']} {text}."


def next_steps(summary: Summary) -> list[dict[str, str]]:
    """For the last policy of the last run, which after `fit` is the trained one."""
    run = summary["runs"][-1]
    name, source = [*run["sources"].items()][-1]
    arms = [arm for arm in summary["arms"] if arm["policy"] == name] or summary["arms"][-1:]
    policy = next(each for each in summary["policies"] if each["label"] == arms[0]["policy_label"])
    given = {key: value for key, value in run["recording"].items() if key != "data_episodes"}
    robot, steps = {"policy": source, **given}, {"executed_steps": run["settings"]["executed_steps"]}
    if run["served"]:  # Its weights are out of reach.
        why = "Calibrate a method in front of the server, and see whether it shrinks the shifts."
        return [_step(why, ("evaluate", {**robot, **steps, "methods": ["frozen", "anchor"]}))]
    if not policy["follows_recording"]:
        return [_step("Check the policy against the recording.", ("doctor", robot))]
    if policy["ignores_cameras"]:
        why = "Train without the arm's state, so that the policy has to look."
        return [_step(why, ("fit", {"recipe": "finetune", **robot, "withhold_state": "true"}))]
    found = []
    if not any(arm["settings"]["method"] for arm in arms):
        why = "See whether a method shrinks the shifts, with the policy as it is."
        found.append(_step(why, ("evaluate", {**robot, **steps, "methods": ["frozen", "restore"]})))
    if name != "after":
        why = "Train against distorted, black and stale frames. It ends with this report, before and after."
        found.append(_step(why, ("fit", {"recipe": "robust", **robot})))
    method, export = _best_method(summary, arms), {"output": "outputs/my_export"}
    stack = {"methods": [method["method"]]} if method else {}
    commands = [("export", {**robot, **steps, **stack, **export})]
    if method and run["calibrations"]:
        commands.insert(0, ("calibrate", {**robot, **steps, **stack, "output": "outputs/my_calibration"}))
        commands[1][1]["calibration"] = "outputs/my_calibration"
    data = {key: value for key, value in given.items() if key.startswith("data")}
    why = (
        "Pack it for the arm, with guards that stop it when a camera dies, and check those on the recording."
    )
    return [*found, _step(why, *commands, ("dry_run", {"export": export["output"], **data}))]


def _best_method(summary: Summary, arms: list[Mapping[str, Any]]) -> Mapping[str, Any] | None:
    """The one that shrinks the shift most, if it clearly does."""
    own = {arm["label"]: arm for arm in arms if arm["settings"]["method"] and not arm["oracle"]}
    clear = [e for e in overall(summary) if e["arm"] in own and e["action_shift"]["verdict"] == "smaller"]
    return own[min(clear, key=lambda entry: entry["action_shift"]["candidate"])["arm"]] if clear else None


def _step(why: str, *commands: tuple[str, Mapping[str, Any]]) -> dict[str, str]:
    lines = (
        shlex.join(["python", "-m", f"vla_robust.{name}", *(f"{key}={_text(v)}" for key, v in given.items())])
        for name, given in commands
    )
    return {"why": why, "command": "\n".join(lines)}


def _text(value: Any) -> str:
    """As Hydra reads it."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_text(each)}" for key, each in value.items()) + "}"
    return "[" + ",".join(map(_text, value)) + "]" if isinstance(value, list) else str(value)
