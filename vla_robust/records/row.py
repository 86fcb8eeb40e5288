"""The row: what one simulated episode or one real trial leaves in `episodes.jsonl`.

It is a plain dict, so rows go straight into JSON or a DataFrame. pydantic checks each one against `Row` when
it is stored and when it is read. What was not measured is None, never zero.
"""

from collections.abc import Mapping
from typing import Annotated, Any, NotRequired, TypedDict

from pydantic import AfterValidator, TypeAdapter

from vla_robust.metrics.indicators import INDICATORS


def _known(values: dict[str, float | None]) -> dict[str, float | None]:
    if strangers := values.keys() - INDICATORS.keys():
        raise ValueError(f"{min(strangers)!r} is not an indicator")
    return values


Measured = Annotated[dict[str, float | None], AfterValidator(_known)]


class Indicators(TypedDict):
    episode: Measured
    window: Measured | None
    """From the onset on. None for a trial, and for an episode that ended before its fault began."""


class Motion(TypedDict):
    episode: float | None
    window: float | None


class RowKey(TypedDict):
    """What names an episode within its run."""

    policy: str
    method: str
    fault: str
    task: str
    episode: int


class Row(RowKey):
    """docs/evaluation-reference.md explains each key to users."""

    seed: int
    success: bool
    progress: float | None
    steps: int | None
    onset: int | None
    fault_began: bool | None
    """None if there is no fault."""
    schedule_key: str
    state_hash: str | None
    """Rows are paired only if they agree in this and, under one fault, in `schedule_key`."""
    gripper_switches: int | None
    indicators: Indicators
    window_steps: int | None
    gaps: list[float | None]
    clip: str | None

    # Simulated episodes only. The traces are stored in a file of their own.
    instruction: NotRequired[str]
    motion: NotRequired[Motion]
    seconds: NotRequired[float]
    traces: NotRequired[dict[str, list[float | None]]]

    # Real trials only.
    trial: NotRequired[str]
    placement: NotRequired[str]
    subgoals: NotRequired[dict[str, bool]]
    events: NotRequired[dict[str, float | None]]
    notes: NotRequired[str]


class Alarm(TypedDict):
    false: bool
    """Whether it was raised with no fault present."""
    delay: int | None
    """The steps from the onset to the first one after it."""


class Worst(TypedDict):
    step: int
    action_shift: float


class Reference(TypedDict):
    """The unchanged policy in the same episode."""

    action_error: float
    constant_error: float
    steps: list[int]
    camera_shifts: dict[str, list[float]]
    all_black_shift: NotRequired[float]
    """If there are several cameras."""


class OfflineRow(RowKey):
    """A recorded episode that was replayed. docs/offline.md explains each key to users."""

    seed: int
    steps: int
    frames: int
    onset: int | None
    fault_began: bool | None
    schedule_key: str
    state_hash: str
    action_shift: float | None
    shift_from_onset: float | None
    action_error: float | None
    sampling_spread: float
    gripper_flips: float | None
    held: float
    alarms: dict[str, Alarm]
    worst: Worst | None
    reference: Reference
    traces: NotRequired[dict[str, list[float | None]]]


ATTENTION, FOLLOWS = "attention/", "follows/"
"""How the names of two kinds of trace begin. An input's or a camera's name follows."""
GRIPPER_COMMAND, GRIPPER_CLOSED = "phase/gripper_command", "phase/gripper_closed"
"""The traces that tell a task's phases."""
GRIPPER_DEAD_BAND = 0.25
"""Commands nearer to zero take no side, so that a 0..1 gripper's noise around "open" is not a switch."""

KEY = tuple(RowKey.__annotations__)
Key = tuple[str, str, str, str, int]
_ROWS: dict[str, TypeAdapter[Any]] = {"offline": TypeAdapter(OfflineRow)}
_ROWS |= dict.fromkeys(("evaluate", "trials"), TypeAdapter(Row))


def row_key(row: RowKey) -> Key:
    return row["policy"], row["method"], row["fault"], row["task"], row["episode"]


def pick(row: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: row[name] for name in names}


def same_outcome(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether two rows of one episode agree. Timings and clips may differ."""
    names = ("state_hash", "success", "progress", "steps", "onset", "indicators", "action_shift")
    return first is second or all(first.get(name) == second.get(name) for name in names)


def check_row(row: Any, manifest: Mapping[str, Any]) -> None:
    """Raise a ValueError unless `row` can belong to the run with this manifest."""
    settings, real = manifest["settings"], manifest["kind"] == "trials"
    _ROWS[manifest["kind"]].validate_python(row, strict=True)
    for name in ("trial", "placement", "subgoals", "notes") if real else ("steps",):
        if row.get(name) is None:
            raise ValueError(f"{name!r} is missing")
    for name, listed in (
        ("policy", settings["policies"]),
        ("method", settings["methods"]),
        ("fault", settings["faults"]),
        ("task", settings["env"]["tasks"]),
    ):
        if row[name] not in listed:
            raise ValueError(f"the manifest lists no {name} {row[name]!r}")
    if not 0 <= (row.get("progress") or 0) <= 1:
        raise ValueError(f"progress={row['progress']} is not between 0 and 1")
    if row["fault_began"] and row["onset"] is None and not real:
        raise ValueError("its fault began but has no onset")
