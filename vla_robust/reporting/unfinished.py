"""Which rows of an unfinished evaluation a report may use.

Episodes run side by side and are stored as they end. Successes end first, so those that happen to be stored
are no fair sample. Those before a cell's first missing episode are.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import takewhile

from vla_robust.records.row import Row, row_key
from vla_robust.records.runs import Run

LEFT_OUT = (
    "{} stored episodes are left out, since they ended before earlier ones did, which favours successes. "
    "Each cell counts only the episodes before its first missing one, and may not cover every task."
)


def fair_part(run: Run) -> Run:
    if run.finished or run.real:
        return run
    tasks, first = run.settings["env"]["tasks"], run.settings.get("first_state", 0)
    in_turn = [(tasks[i % len(tasks)], first + i // len(tasks)) for i in range(run.settings["episodes"])]
    # Episodes start task by task, but a run that has grown or may stop early is complete in whole rounds.
    orders = in_turn, sorted(in_turn, key=lambda episode: tasks.index(episode[0]))
    cells: dict[tuple[str, ...], dict[tuple[str, int], Row]] = defaultdict(dict)
    for row in run.rows:
        cells[row_key(row)[:3]][row["task"], row["episode"]] = row
    rows = [
        stored[episode]
        for stored in cells.values()
        for episode in max(([*takewhile(stored.__contains__, order)] for order in orders), key=len)
    ]
    return replace(run, rows=rows)
