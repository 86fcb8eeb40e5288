"""What `export` and `dry_run` print."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from vla_robust.deploy.command import KEEP_TORQUE
from vla_robust.deploy.export.manifest import Export, Exported
from vla_robust.deploy.recorded.motion import POSITION
from vla_robust.deploy.robot import SPEED
from vla_robust.faults import CLEAN
from vla_robust.reporting.formats import MISSING, milliseconds, number, one_line, significant
from vla_robust.reporting.terminal import table_console


def print_export(result: Exported) -> None:
    _print_robot(result.export)
    for setting in result.dropped:
        print(f"It drops the checkpoint's {setting}")
    for name in result.unsteady:
        print(f"It will not notice if the {name} camera moves: its recorded view is blank or keeps changing.")
    if result.spared:
        print(f"It did not learn from the episodes {result.spared}, which are left for `dry_run`.")
    print(f"It took a step as LeRobot's rollout would.\nExport: {result.folder}")
    if not result.export.robot.simulated:
        print("Before the arm moves, check the export with `python -m vla_robust.dry_run`.")
    _print_command(result.command)


def _print_command(words: Sequence[str]) -> None:
    if words[0] == "lerobot-rollout":
        print(
            "With another strategy than `guarded`, a camera's time-out ends the rollout and cuts the torque: "
            f"add {KEEP_TORQUE}."
        )
    print(f"Run it with: {shlex.join(words)} ...")


def _print_robot(export: Export) -> None:
    robot, rows = export.robot, []
    actuation, limits = robot.actuation, robot.full_limits
    for index, name in enumerate(robot.action_names):
        if index in actuation.positions:
            reading = robot.state_names[actuation.positions[index]]
            kind = "a position" if reading == name else f"a position, read as {reading}"
        elif index in actuation.resting:
            kind = f"a setting, at first {actuation.resting[index]:g}"
        else:
            kind = "a speed" if index in robot.speeds else "an increment"
        step = limits.step[index] if limits else None
        lead = limits.lead[index] if limits and index in actuation.positions else None
        ends = (limits.low, limits.high) if limits else ()
        reach = " to ".join(significant(end[index], 3) for end in ends if end) or MISSING
        most = "0: it will not move" if step == 0 else significant(step, 3)
        rows.append([name, kind, reach, most, significant(lead, 3)])
    _print(["Action", "Commands", "Range", "Most per step", "Most ahead of its reading"], rows)
    needed = "".join(f"the {name} camera or " for name in export.hold) + "every"
    print(
        f"It replans every {export.executed_steps} steps at {robot.fps:g} Hz, and holds while "
        f"{'any' if len(export.hold) == len(robot.cameras) else needed} camera has failed."
    )
    if limits is None:
        print("It is for a simulator, and does not limit its steps. For a real arm, export with `data`.")
    elif not all(name.endswith((POSITION, SPEED)) for name in robot.action_names):
        print(
            f"Check the motors' order: LeRobot names a robot's motors NAME{POSITION} or NAME{SPEED}, and the "
            "recording does not, so it cannot match them and silently uses the robot's own order. "
            f"That must be {one_line(', '.join(robot.action_names))} for the actions, and "
            f"{one_line(', '.join(robot.state_names))} for the state."
        )


def print_dry_run(summary: Mapping[str, Any], file: Path) -> None:
    """The verdict comes last."""
    _print_figures(summary)
    verdict = summary["verdict"]
    print(f"Episodes: {summary['episodes']}. Figures: {file}")
    for note in verdict["notes"]:
        print(f"Note: {note}")
    if verdict["fit"]:
        _print_command(summary["command"])
    print(f"Verdict: {'fit to run.' if verdict['fit'] else 'NOT fit to run.'}")
    for problem in verdict["problems"]:
        print(f"- {problem['message']}")


def _print_figures(summary: Mapping[str, Any]) -> None:
    faults, clean = summary["faults"], summary["faults"][CLEAN]
    events, timings = [], []
    for label, figures in faults.items():
        for name, event in (figures["alarms"] | {"hold": figures["holds"]}).items():
            after, delay = MISSING if label == CLEAN else event["after_onset"], event["median_delay_steps"]
            events.append([label, name, event["false"], after, MISSING if delay is None else f"{delay:g}"])
        latency = figures["latency"]
        shares = number(figures["holds"]["share"]), number(figures["limited_share"])
        times = milliseconds(latency["replan_median"]), milliseconds(latency["longest"])
        slowdown = f"× {latency['slowdown']:.2f}" if latency["slowdown"] else MISSING
        timings.append([label, *shares, *times, number(latency["late_share"]), slowdown])
    false = f"Episodes with a false one, of {clean['episodes']}"
    _print(["Fault", "Event", false, "After the onset", "Median delay, steps"], events)
    against = [f"{label}, from {'the recorded' if label == CLEAN else 'clean'}" for label in faults]
    changes = [figures["action_change"] for figures in faults.values()]
    _print(
        ["Action", *against],
        ([name, *(_change(each[name]) for each in changes)] for name in clean["action_change"]),
        "The mean (largest) change of the action before its limits, in the robot's units, from the onset on.",
    )
    _print(
        ["Fault", "Held %", "Limited %", "Median replan, ms", "Longest step, ms", "Late %", "Time taken"],
        timings,
        f"Shares are of steps. A late step outlasts the control period of "
        f"{milliseconds(clean['latency']['period'])} ms. "
        f"Device: {summary['device']}. Threads: {summary['threads']}.",
    )


def _change(entry: Mapping[str, float] | None) -> str:
    return MISSING if entry is None else f"{significant(entry['mean'], 2)} ({significant(entry['max'], 2)})"


def _print(titles: Sequence[str], rows: Iterable[Sequence[object]], note: str = "") -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in titles:
        table.add_column(Text(one_line(title)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(one_line(str(cell))) for cell in row))
    table_console().print(table)
    print(f"{note}\n" if note else "")
