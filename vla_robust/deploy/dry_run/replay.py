"""A dry run: recorded episodes go through a SafeController, clean and under faults, and no action is sent."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from vla_robust.control.hooks import is_alarm
from vla_robust.data.replay import Reel, replay
from vla_robust.deploy.guards.safe_controller import NEW_INSTRUCTION, SafeController
from vla_robust.errors import InputError, first_line
from vla_robust.faults import Fault


@dataclass
class Replay:
    """One episode under one fault. The lists have an entry for each step, and are empty if it was refused."""

    number: int
    onset: int | None
    recorded: np.ndarray
    """The recorded commands, as `states` are the recorded readings."""
    states: np.ndarray
    actions: list[np.ndarray] = field(default_factory=list)
    """Before the limits, which tie a command to the recorded one and so would hide its change."""
    holds: list[str | None] = field(default_factory=list)
    faulty: list[bool] = field(default_factory=list)
    """Whether the fault was on, at its full strength."""
    seconds: list[float] = field(default_factory=list)
    alarms: dict[str, list[int]] = field(default_factory=dict)
    """The steps at which each was raised."""
    refusal: str | None = None
    """Why the export would not start."""
    failure: str | None = None
    """What the policy or a method raised."""

    @property
    def stops(self) -> list[int]:
        """The steps at which it held for something that was wrong."""
        return [step for step, reason in enumerate(self.holds) if reason not in (None, NEW_INSTRUCTION)]


def rehearse(
    safe: SafeController, reel: Reel, steps: int, fault: Fault, seed: int, tick: Callable[[], object]
) -> Replay:
    """Every fault gets the same noise, so that the actions before its onset are the clean ones.

    The recorded arm obeyed the recorded commands, so the guards are told to judge its readings by those.
    """
    controller, episode = safe.controller, reel.episode
    key = seed, "dry run", episode.number
    course = fault.start(key, controller.executed_steps, steps, controller.policy.history, watched=True)
    result = Replay(episode.number, course.onset, episode.actions[:steps], episode.states[:steps])
    safe.reset(*key, afresh=True)
    for step, seen in enumerate(replay(reel, course, range(steps))):
        tick()
        followed = episode.actions[step - 1] if step else None
        replans, started = controller.replans_next, time.perf_counter()
        try:
            action = safe.act(seen, followed)
            if safe.paused:  # The recorded robot made no such stop.
                action = safe.act(seen, followed)
        except InputError as error:
            if step:
                raise
            result.refusal = str(error)
            break
        result.seconds.append(time.perf_counter() - started)
        if safe.failure and not result.failure:
            result.failure = f"at step {step}, {first_line(safe.failure)}"
        result.actions.append(action if safe.wanted is None else safe.wanted)
        result.holds.append(safe.holding)
        result.faulty.append(course.strength(step) == 1)
        for name in filter(is_alarm, controller.trace if replans else ()):
            result.alarms.setdefault(name, []).extend([step] if controller.trace[name] else [])
    return result
