"""Which episodes a run with `stop_early` needs next.

The rule is asked only at fixed counts of episodes, once all before them are stored. So what it decides does
not depend on the workers, on their order, or on where the run was interrupted.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from vla_robust.errors import InputError
from vla_robust.evaluation.plan import Job, RunPlan
from vla_robust.metrics.sequential import GO_ON
from vla_robust.records.row import Row, row_key
from vla_robust.records.runs import load_run
from vla_robust.reporting.sequential import advice

_LEAST_STEP, _GROWTH = 10, 0.2
"""Episodes between two looks, and that as a share of those so far. Workers stand idle before each look."""


def stopping_record(plan: RunPlan, training: Mapping[str, Any]) -> dict[str, Any]:
    """For the manifest. `training` describes each policy's."""
    if not plan.settings.stop_early:
        return {}
    if len(training) * len(plan.stacks) < 2:
        raise InputError("stop_early needs a comparison to settle. Name a second policy or method.")
    setups = [each["setup"] for each in training.values() if each]
    given = [label for name, label in plan.settings.labels.items() if name in training]
    if any(len(set(each)) < len(each) for each in (setups, given)):
        raise InputError(
            "stop_early compares checkpoints, and these policies are seeds of one recipe, whose verdict more "
            "episodes do not settle. Leave it out."
        )
    return {"sequential": {"margin": plan.settings.margin}}


def next_places(plan: RunPlan, jobs: Sequence[Job], output: Path) -> list[int]:
    """The places in `jobs` of those to run before the next look. Empty once the run has ended."""
    rows = {row_key(row): row for row in load_run(output).rows}
    number = {(task.name, state): place for place, (task, state) in enumerate(plan.episodes)}
    baseline, *rivals = dict.fromkeys(job.labels[:2] for job in jobs)
    judged = [fault.label for fault in plan.faults if fault.schedule] or [plan.faults[0].label]
    tasks, running = [task.name for task in plan.spec.tasks], list(rivals)
    for count in _looks(len(plan.episodes), len(tasks)):
        due = (place for place, job in enumerate(jobs) if number[job.key[3:]] < count and job.key not in rows)
        if places := [place for place in due if jobs[place].labels[:2] in (baseline, *running)]:
            return places
        seen: dict[tuple[str, str], dict[str, list[Row]]] = defaultdict(lambda: {each: [] for each in judged})
        for key, row in rows.items():
            if key[2] in judged and number[key[3:]] < count:
                seen[key[:2]][key[2]].append(row)
        # An earlier command may have run further, and the report will count those rows too.
        further = {key[:2] for key in rows if number[key[3:]] >= count}
        running = [
            arm
            for arm in running
            if arm in further
            or advice(seen[baseline], seen[arm], tasks, plan.settings.margin, len(rivals))["verdict"] == GO_ON
        ]
        if not running:
            break
    return []


def _looks(episodes: int, tasks: int) -> Iterator[int]:
    """In whole rounds of the tasks. A longer run looks where a shorter one did, so that it can grow."""
    count = 0
    while count < episodes:
        count += tasks * math.ceil(max(_LEAST_STEP, _GROWTH * count) / tasks)
        yield count
