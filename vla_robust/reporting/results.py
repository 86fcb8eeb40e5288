"""Sort the rows of one run or several into cells, without mixing what only shares a label."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from vla_robust.core.files import code_changes
from vla_robust.core.sources import OURS, SCRIPT
from vla_robust.errors import InputError, some, unknown
from vla_robust.records.labels import check_labels, labelled
from vla_robust.records.manifest import marked
from vla_robust.records.row import Row, row_key, same_outcome
from vla_robust.records.runs import Run, read_traces
from vla_robust.reporting.calibrations import other_inputs
from vla_robust.reporting.naming import name_policies, readable
from vla_robust.reporting.replans import Traced

Episode = tuple[str, int | str, int, str, str]
"""Task, initial state, seed, the hash of the settled state, and the training seed if the arm has several.

For a trial, the state is its placement and the hash its sheet's.
"""
_AXES = ("policies", "methods", "faults")


@dataclass(eq=False)
class Arm:
    """One policy with one method. "Arm" is the statistician's word, and the summary's key for it."""

    label: str
    policy: str
    method: str
    settings: dict[str, Any]
    oracle: bool
    seeds: list[str] = field(default_factory=list)
    """Its training seeds, if it is a recipe and not one checkpoint."""


@dataclass(eq=False)
class Condition:
    """One fault, with one set of onsets."""

    label: str
    fault: str
    settings: Any
    clean: bool = False
    schedule: dict[Episode, str] = field(default_factory=dict)


class Results:
    """Arms and conditions in the user's order, and the rows of each pair of them.

    `notes` says what a reader must know about how the runs were put together.
    """

    def __init__(self, runs: Sequence[Run], labels: Mapping[str, str] | None = None) -> None:
        if not any(run.rows for run in runs):
            folders = ", ".join(str(run.folder) for run in runs) or "an empty list of runs"
            raise InputError(f"There is no finished episode in {folders}. Run `evaluate` first.")
        for first, other in combinations(runs, 2):
            _refuse_mixture(first, other)
        self.runs = runs
        stored = [[label for run in runs for label in run.settings[axis]] for axis in _AXES]
        stored[0] += [name for each in name_policies(runs, {}).values() for name in (each.policy, each.shown)]
        given = check_labels(labels or {}, *stored)
        self._labels = {name: label for run in runs for name, label in run.labels.items()} | given
        self._names = name_policies(runs, given)
        self._checkpoints: dict[Arm, list[tuple[Run, str, str]]] = {}
        self.arms: list[Arm] = []
        self.conditions: list[Condition] = []
        self.cells: dict[tuple[Arm, Condition], dict[Episode, Row]] = {}
        self.clips: dict[tuple[Arm, Condition], dict[Episode, tuple[Run, Row]]] = {}
        self.traces: dict[tuple[Arm, Condition], list[Traced]] = {}
        self.notes: list[str] = []
        self._traced: set[tuple[Arm, Condition, Episode]] = set()
        self._sources: dict[Condition, list[Run]] = {}
        for number, run in enumerate(runs, start=1):
            self._add(run, number)
        earlier = [str(number) for number, run in enumerate(runs, start=1) if "code" not in run.manifest]
        if 0 < len(earlier) < len(runs):
            self.notes.append(
                f"Run {' and '.join(earlier)} has no record of its code, being from an earlier release. Its "
                "environment and faults are paired with the others' by their settings alone."
            )

    def find_arm(self, name: str) -> Arm:
        """The arm with this label, or else the only one with this policy or method."""

        def names(arm: Arm) -> list[str]:
            policies = arm.policy, readable(arm.policy), f"{arm.policy}/policy"
            return [arm.method, *policies, *(f"{policy}/{arm.method}" for policy in policies)]

        matches = [arm for arm in self.arms if arm.label == name]
        matches = matches or [arm for arm in self.arms if name in names(arm)]
        if len(matches) != 1:
            raise unknown("baseline", name, [arm.label for arm in self.arms])
        return matches[0]

    def policy_name(self, arm: Arm) -> str:
        return next(each.shown for each in self._names.values() if each.policy == arm.policy)

    def _add(self, run: Run, number: int) -> None:
        settings = run.settings
        arms = {
            (policy, method): self._arm(policy, method, run, number)
            for policy in settings["policies"]
            for method in settings["methods"]
        }
        repeated = disputed = 0
        traces = read_traces(run)
        by_fault: dict[str, list[tuple[Episode, Row]]] = {fault: [] for fault in settings["faults"]}
        for row in run.rows:
            start = row.get("placement", row["episode"])
            seed = self._names[number, row["policy"]].seed
            episode = row["task"], start, row["seed"], row["state_hash"] or "", seed
            by_fault[row["fault"]].append((episode, row))
        for fault, rows in by_fault.items():
            condition = self._condition(fault, rows, run, number)
            for episode, row in rows:
                condition.clean = row["fault_began"] is None
                condition.schedule.setdefault(episode, row["schedule_key"])
                cell = arms[row["policy"], row["method"]], condition
                kept = self.cells.setdefault(cell, {}).setdefault(episode, row)
                repeated += kept is not row
                if not same_outcome(kept, row):
                    disputed += 1
                elif row.get("clip"):
                    self.clips.setdefault(cell, {}).setdefault(episode, (run, row))
                if own := traces.get(row_key(row)):
                    counts = same_outcome(kept, row) and (*cell, episode) not in self._traced
                    self.traces.setdefault(cell, []).append(Traced(run, row, own, counts, episode[-1]))
                    if counts:
                        self._traced.add((*cell, episode))
        if disputed and run.real:
            raise InputError(
                f"{run.folder} is a copy of an earlier run's folder, with other marks in {disputed} of its "
                "trials. Name only the one that is right. New trials need a new sheet, from `trials`."
            )
        if repeated:
            unit = "trials" if run.real else "episodes"
            self.notes.append(f"Run {number} repeats {repeated} {unit} of an earlier run. They count once.")
        if disputed:
            self.notes.append(
                f"{disputed} of the episodes that run {number} repeats ended differently there, under the "
                "same settings. The earlier result is used; compare the runs' devices and versions."
            )

    def _arm(self, policy: str, method: str, run: Run, number: int) -> Arm:
        described, named = run.settings["policies"][policy], self._names[number, policy]
        if named.seed:
            described = described | {"hash": None, "recipe": named.recipe}
        settings = {
            "policy": {name: value for name, value in described.items() if name != "weak_policy"},
            "method": run.settings["methods"][method],
            "executed_steps": run.settings.get("executed_steps"),
            "precision": run.settings.get("precision"),
        }
        namesakes = [arm for arm in self.arms if (arm.policy, arm.method) == (named.policy, method)]

        def changes(arm: Arm) -> list[str]:
            # The frozen policy reads neither a calibration nor a weak policy.
            same = [other for other, *each in self._checkpoints[arm] if each == [policy, named.seed]]
            earlier = same if settings["method"] else []
            inputs = {name for other in earlier for name in other_inputs(other, run, policy)}
            first, label, _ = self._checkpoints[arm][0]
            parts = ["evaluation", "env", f"methods.{method}", *[f"policies.{policy}"] * (label == policy)]
            if ("code" in first.manifest) != ("code" in run.manifest):
                return ["another release"]
            edits = [edit for part in parts for edit in code_changes(first.manifest, run.manifest, part)]
            return [key for key in settings if settings[key] != arm.settings[key]] + sorted(inputs) + edits

        if not (arm := next((each for each in namesakes if not changes(each)), None)):
            oracle = method in run.manifest.get("oracles", ())
            name = marked(self._name(named.shown, labelled(method, self._labels), oracle), oracle)
            label = _unused(name, number, [each.label for each in self.arms])
            if namesakes and label != name:
                changed = some(changes(namesakes[0]))
                self.notes.append(
                    f"In run {number}, {name} has other settings ({changed}). It is shown as {label}."
                )
            self.arms.append(arm := Arm(label, named.policy, method, settings, oracle))
        self._checkpoints.setdefault(arm, []).append((run, policy, named.seed))
        if named.seed and named.seed not in arm.seeds:
            arm.seeds.append(named.seed)
        return arm

    def _name(self, policy: str, method: str, oracle: bool) -> str:
        """Without the half that all arms share."""
        policies = len({each.shown for each in self._names.values()}) > 1
        methods = len({label for run in self.runs for label in run.settings["methods"]}) > 1
        if policies == methods or (oracle and policies):
            return f"{policy}/{method}"
        return policy if policies else method

    def _condition(self, fault: str, rows: Sequence[tuple[Episode, Row]], run: Run, number: int) -> Condition:
        settings = run.settings["faults"][fault]
        namesakes = [condition for condition in self.conditions if condition.fault == fault]
        alike = [condition for condition in namesakes if condition.settings == settings]
        is_clean = all(row["fault_began"] is None for _, row in rows)
        edits = {
            each: [edit for other in self._sources[each] for edit in _edits(other, run, f"faults.{fault}")]
            for each in ([] if is_clean else alike)
        }
        alike = [condition for condition in alike if not edits.get(condition)]
        # All or nothing: the episodes whose onsets agree by chance would be a biased sample.
        for condition in alike:
            if all(
                condition.schedule.get(key, row["schedule_key"]) == row["schedule_key"] for key, row in rows
            ):
                self._sources[condition].append(run)
                return condition
        label = _unused(
            labelled(fault, self._labels), number, [condition.label for condition in self.conditions]
        )
        if namesakes:
            cause = "onsets" if alike else f"code ({some(max(edits.values()))})" if edits else "settings"
            self.notes.append(
                f"In run {number}, {fault} has different {cause}. "
                f"It is shown as {label}, and is never paired with {fault} from an earlier run."
            )
        self.conditions.append(Condition(label, fault, settings))
        self._sources[self.conditions[-1]] = [run]
        return self.conditions[-1]


def _edits(first: Run, other: Run, part: str) -> list[str]:
    """Less those of a script, which also lists the run's methods. What it defines counts as loaded."""
    if "code" not in first.manifest or "code" not in other.manifest:
        return []
    return [
        edit for edit in code_changes(first.manifest, other.manifest, part) if not edit.startswith(SCRIPT)
    ]


def _unused(label: str, number: int, taken: Collection[str]) -> str:
    while label in taken:
        label = f"{label} (run {number})"
    return label


def _refuse_mixture(first: Run, other: Run) -> None:
    if first.real != other.real:
        raise InputError(
            f"Of {first.folder} and {other.folder}, one holds real trials and one simulated episodes, "
            "which cannot be paired or pooled. Report them separately."
        )
    if first.offline != other.offline:
        raise InputError(
            f"Of {first.folder} and {other.folder}, only one replays a recording, and shifts of the actions "
            "cannot be pooled with outcomes. Report them separately."
        )
    ours, theirs = _shared_settings(first, other), _shared_settings(other, first)
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            raise InputError(
                f"{name} is {ours.get(name)!r} in {first.folder} but {theirs.get(name)!r} in {other.folder}, "
                "so their results cannot be compared. Report them separately, or evaluate one again."
            )
    # Our own simulators raise their version when their episodes change.
    if edits := [edit for edit in _edits(first, other, "env") if not edit.startswith(f"{OURS}/")]:
        raise InputError(
            f"The environment of {first.folder} is not that of {other.folder} ({some(edits)}), so their "
            "results cannot be compared. Report them separately, or evaluate one again."
        )


def _shared_settings(run: Run, other: Run) -> dict[str, Any]:
    """What every run in one report must agree on."""
    env = run.settings["env"]
    if run.real:
        scored = run.settings["subgoals"].items()
        shared = {f"Task {task!r}": goals for task, goals in scored if task in other.settings["subgoals"]}
        return {"The robot": env["name"], **shared}
    if run.offline:
        measure = {name: run.settings[name] for name in ("frames", "executed_steps")}
        return {"The recording": env["version"], **measure, **env["config"]}
    return {
        **{f"env.{name}": env[name] for name in ("name", "version", "fps", "image_size")},
        "MuJoCo's version": run.manifest["versions"].get("mujoco"),
        # The choice of tasks changes no episode of any of them.
        **{f"env.{name}": value for name, value in env["config"].items() if name != "tasks"},
        **{f"thresholds.{name}": value for name, value in run.settings["thresholds"].items()},
    }
