"""What the unchanged policy does on clean frames, and which of its cameras it leans on."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from vla_robust.reporting.results import Arm, Condition, Episode, Results

NO_EFFECT = 0.02
"""A black camera that shifts the actions by less has no effect on them."""
NEAR_SPREAD = 1.2
"""Up to this many spreads it has little. A server cannot be seeded, so its least shift is about one."""
POOR_FIT = 0.8
"""As a share of the error of always sending the recording's mean action."""
PARTS = 10
"""Of an episode, for the shift over time."""


def describe_policy(
    label: str, cells: Mapping[tuple[Arm, Condition], Mapping[Episode, Mapping[str, Any]]], results: Results
) -> dict[str, Any]:
    """`cells` are those of one policy. Every row of an episode has the same reference."""
    rows = [*{episode: row for own in cells.values() for episode, row in own.items()}.values()]
    spread = float(np.mean([row["sampling_spread"] for row in rows]))
    error, constant = (
        float(np.mean([row["reference"][name] for row in rows]))
        for name in ("action_error", "constant_error")
    )
    frozen = {
        camera: results.traces.get((arm, condition), [])
        for arm, condition in cells
        if not arm.settings["method"] and (camera := _frozen_camera(condition))
    }
    cameras = []
    for name in rows[0]["reference"]["camera_shifts"]:
        shift = float(np.mean([np.mean(row["reference"]["camera_shifts"][name]) for row in rows]))
        black = _over_time(
            (row["reference"]["steps"], row["reference"]["camera_shifts"][name], row["steps"]) for row in rows
        )
        stale = _over_time(
            (each.traces["step"], each.traces["action_shift"], each.row["steps"] or 1)
            for each in frozen.get(name, ())
            if each.row["fault_began"]
        )
        cameras.append({"name": name, **_effect(shift, spread), "black": black, "frozen": stale})
    alone = cameras[0]["action_shift"]
    together = _effect(
        float(np.mean([row["reference"].get("all_black_shift", alone) for row in rows])), spread
    )
    return {
        "label": label,
        "episodes": len(rows),
        "sampling_spread": spread,
        "action_error": error,
        "constant_error": constant,
        "follows_recording": error < POOR_FIT * constant,
        "cameras": cameras,
        "all_black": together,
        "ignores_cameras": all(each["effect"] != "clear" for each in (*cameras, together)),
    }


def _effect(shift: float, spread: float) -> dict[str, Any]:
    effect = "none" if shift < NO_EFFECT else "little" if shift <= NEAR_SPREAD * spread else "clear"
    return {"action_shift": shift, "effect": effect}


def _frozen_camera(condition: Condition) -> str | None:
    """The camera that this fault alone freezes, for the whole episode."""
    effects, schedule = condition.settings["effects"], condition.settings["schedule"]
    if [effect["name"] for effect in effects] != ["freeze"]:
        return None
    return effects[0]["camera"] if (schedule["onset"], schedule["course"]) == ("start", "lasting") else None


def _over_time(episodes: Iterable[tuple[Iterable[float], Iterable[float], int]]) -> list[dict[str, float]]:
    """From each episode's steps, their shifts and its length, the mean shift in each part of an episode."""
    parts = defaultdict(list)
    for steps, shifts, length in episodes:
        for step, shift in zip(steps, shifts, strict=True):
            if not np.isnan(shift):
                parts[int(PARTS * step / length)].append(shift)
    return [
        {"time": (part + 0.5) / PARTS, "action_shift": float(np.mean(parts[part]))} for part in sorted(parts)
    ]
