"""From a filled sheet to a run's rows. What could be read in two ways is an error."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vla_robust.errors import InputError, some
from vla_robust.faults import CLEAN
from vla_robust.records.manifest import Trial
from vla_robust.records.row import Row
from vla_robust.sheets.cells import fold, read_mark, rival_of_x
from vla_robust.sheets.plan import EMERGENCY_STOP
from vla_robust.sheets.sheet import (
    EVENTS,
    encoding_hint,
    event_columns,
    goal_columns,
    headings,
    label_columns,
    read_cells,
)

_MOST_PROBLEMS = 10
_OTHER_KEY = (
    "A blind sheet can be scored only in the folder that wrote it, which has its key. If that is this one, "
    "restore the name."
)


@dataclass(frozen=True)
class _Entry:
    """One row of the sheet. None is a blank."""

    number: int
    trial: Trial
    done: bool
    goals: dict[str, bool | None]
    events: dict[str, bool | None]
    cells: Mapping[str, str]


def score_sheet(path: Path, content: bytes, manifest: Mapping[str, Any]) -> tuple[list[Row], list[str]]:
    """A row for each trial that is done, in the plan's order, and what a reader must know about them."""
    settings, columns = manifest["settings"], headings(manifest["settings"])
    trials = {fold(trial["trial"]): trial for trial in manifest["trials"]}
    seen: dict[str, int] = {}
    entries: dict[str, _Entry] = {}
    problems: list[tuple[int, str]] = []
    for number, cells in read_cells(path, content, columns):
        name = fold(cells["trial"])
        # A column of tick boxes goes on below the trials, as FALSE.
        filled = any(_is_yes(cells.get(key, ""), otherwise=True) for key in columns if key != "notes")
        if name == "trial" or not filled:
            continue
        try:
            if name not in trials:
                first, last = (manifest["trials"][end]["trial"] for end in (0, -1))
                raise InputError(
                    f"{cells['trial']!r} is not a trial of this plan, which has {first} to {last}. "
                    + (_OTHER_KEY if settings.get("blind") else "Restore its name, or delete the row.")
                )
            if seen.setdefault(name, number) != number:
                raise InputError(f"{cells['trial']} is also in row {seen[name]}. Keep the one that counts.")
            _check_labels(cells, trials[name], settings, content)
            entries[name] = _entry(number, cells, trials[name], settings)
        except InputError as error:
            problems.append((number, str(error)))
    ordered = [entries[name] for name in trials if name in entries]
    done = [entry for entry in ordered if entry.done]
    if problems := sorted([*problems, *_gaps(done), *_doubtful_x(done, settings)]):
        lines = [f"row {number}: {problem}" for number, problem in problems[:_MOST_PROBLEMS]]
        more = [f"and {len(problems) - len(lines)} more rows."] * (len(problems) > len(lines))
        raise InputError("\n  ".join([f"{path} cannot be scored, so no report was written:", *lines, *more]))
    # Every sheet has the column, and a lab that leaves it blank throughout does not use it.
    if all(entry.events.get(EMERGENCY_STOP) is None for entry in done):
        for entry in done:
            entry.events.pop(EMERGENCY_STOP, None)
    return [_row(entry, manifest) for entry in done], list(_notes(manifest, ordered) if done else ())


def _is_yes(text: str, otherwise: bool) -> bool:
    """`otherwise` is the answer for text that is no mark."""
    try:
        return bool(read_mark(text, counts=True))
    except ValueError:
        return otherwise


def _check_labels(
    cells: Mapping[str, str], trial: Mapping[str, Any], settings: Mapping[str, Any], content: bytes
) -> None:
    for column in label_columns(settings):
        if fold(cells[column]) != fold(trial[column]):
            raise InputError(
                f"the {column} of {trial['trial']} is {trial[column]!r} in the plan but {cells[column]!r} "
                "here. Restore it. If you ran another trial in its place, put the marks in that trial's row."
                + encoding_hint(content, trial[column])
            )


def _entry(number: int, cells: Mapping[str, str], trial: Trial, settings: Mapping[str, Any]) -> _Entry:
    def mark(column: str, counts: bool = False) -> bool | None:
        try:
            return read_mark(cells[column], counts)
        except ValueError:
            raise InputError(f"{column!r} is {cells[column]!r}. Write yes or no, or 1 or 0.") from None

    own = settings["subgoals"][trial["task"]]
    marks = {name: mark(heading) for name, heading in goal_columns(settings).items()}
    if foreign := [name for name in marks if marks[name] and name not in own]:
        raise InputError(f"{foreign[0]!r} is not a sub-goal of {trial['task']!r}. Move or clear its mark.")
    done, goals = mark("done"), {name: marks[name] for name in own}
    events = {name: mark(column, True) for name, column in event_columns(settings).items() if column in cells}
    if done is None and {*goals.values(), *events.values()} != {None}:
        raise InputError(
            f"{trial['trial']} has marks, but 'done' is blank. Write yes, or no to leave it out."
        )
    return _Entry(number, trial, bool(done), goals, events, cells)


def _gaps(done: Sequence[_Entry]) -> Iterator[tuple[int, str]]:
    """An operator who only ticks leaves a missed sub-goal blank. One who writes no has forgotten it."""
    if any(False in entry.goals.values() for entry in done):
        for entry in done:
            if blank := [repr(name) for name, met in entry.goals.items() if met is None]:
                yield entry.number, f"{entry.trial['trial']} is done, but {some(blank)} needs a yes or a no."


def _doubtful_x(done: Sequence[_Entry], settings: Mapping[str, Any]) -> Iterator[tuple[int, str]]:
    """Columns are judged together, since a sub-goal that was never met has nothing but x in its own."""
    for columns in (goal_columns(settings).values(), event_columns(settings).values()):
        marks = [(entry.number, entry.cells.get(column, "")) for entry in done for column in columns]
        if rival := rival_of_x(mark for _, mark in marks):
            yield (
                min(number for number, mark in marks if fold(mark) == "x"),
                f"'x' could mean yes or no, since {rival!r} is used too. Replace every x on the sheet "
                "with yes or no.",
            )


def _row(entry: _Entry, manifest: Mapping[str, Any]) -> Row:
    settings, trial = manifest["settings"], entry.trial
    weights = settings["subgoals"][trial["task"]]
    met = {name: bool(mark) for name, mark in entry.goals.items()}
    events = {name: None if seen is None else float(seen) for name, seen in entry.events.items()}
    return {
        **trial,
        "episode": settings["placements"].index(trial["placement"]),
        "seed": settings["seed"],
        # Only trials of one sheet were set up alike and put in random order, so only they are paired.
        "state_hash": manifest["sheet_id"],
        "schedule_key": "",
        "success": all(met.values()),
        "progress": math.fsum(weights[name] for name in met if met[name]) / math.fsum(weights.values()),
        "subgoals": met,
        "fault_began": None if fold(trial["fault"]) == CLEAN else True,
        "indicators": {"episode": {EVENTS[name]: events[name] for name in EVENTS}, "window": None},
        "events": {name: seen for name, seen in events.items() if name not in EVENTS},
        "notes": entry.cells["notes"],
        "steps": None,
        "onset": None,
        "window_steps": None,
        "gripper_switches": None,
        "clip": None,
        "gaps": [],
    }


def _notes(manifest: Mapping[str, Any], entries: Sequence[_Entry]) -> Iterator[str]:
    trials, done = manifest["trials"], [entry for entry in entries if entry.done]
    names = {entry.trial["trial"] for entry in done}
    marked = {entry.trial["trial"] for entry in entries if any((entry.goals | entry.events).values())}
    last = trials.index(done[-1].trial)
    passed = [
        trial
        for place, trial in enumerate(trials)
        if trial["trial"] not in names and (place < last or trial["trial"] in marked)
    ]
    if passed:
        axes = [column for column in label_columns(manifest["settings"]) if column in ("policy", "method")]
        arms = Counter("/".join(trial[axis] for axis in axes) for trial in passed)
        yield (
            f"Trials that were passed over or set aside: {some([trial['trial'] for trial in passed])} "
            f"({', '.join(f'{count} of {arm}' for arm, count in arms.items())}). If that had to do with "
            "how they went, the figures are biased: a trial that failed counts as done."
        )
    if absent := len(trials) - len(entries):
        yield f"The sheet has lost the rows of {absent} of its {len(trials)} trials. They count as not done."
    if any(None in entry.goals.values() for entry in done):
        yield "No sub-goal is marked no, so those left blank in a trial that is done count as not met."
    known = headings(manifest["settings"])
    for column in done[0].cells:
        if column not in known and any(_is_yes(entry.cells[column], otherwise=False) for entry in done):
            how = (
                " To count it, list it under `events` in the plan, write a sheet for that plan in a new "
                "folder, and put the filled one over it."
            )
            yield f"The column {column!r} is not counted." + how * (not manifest["settings"].get("blind"))
    for column in done[0].events:
        marks = [entry.events[column] for entry in done]
        if blank := marks.count(None):
            only_yes = " It is never marked no: write no where none happened." * (set(marks) == {True, None})
            yield (
                f"{column.capitalize()} was not recorded in {blank} of {len(done)} trials, which are left "
                f"out of its figures.{only_yes}"
            )
    if CLEAN not in map(fold, manifest["settings"]["faults"]):
        yield f"No fault is named {CLEAN}, so each one counts as a fault and none has a cost."
