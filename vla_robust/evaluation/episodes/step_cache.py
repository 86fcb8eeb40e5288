"""Many episodes on one simulator, which takes a step that several of them share only once."""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from vla_robust.core.observation import Observation
from vla_robust.core.scene import NO_SHIFT, SceneShift
from vla_robust.envs.base import Env
from vla_robust.evaluation.episodes.nominal import simulating
from vla_robust.faults import FaultRun

Start = tuple[str, int | None, int, SceneShift]
"""The arguments of `Env.reset`."""


class _Readings(NamedTuple):
    """What a Probe gave at one step."""

    constants: dict[str, np.ndarray]
    state_hash: str
    reading: dict[str, np.ndarray]

    def read(self) -> dict[str, np.ndarray]:
        return self.reading


@dataclass(eq=False)
class SimState:
    """The simulator after some actions from a start, and all that an episode reads of it there."""

    start: Start
    observation: Observation
    saved: Any
    before: "SimState | None" = None
    action: np.ndarray | None = None
    probe: _Readings | None = None
    progress: float | None = None
    success: bool = False
    ended: bool = False


def saves(env: Env) -> bool:
    """`save` is not inherited: a subclass, or a wrapped `step`, may keep state that it would miss."""
    return "save" in vars(type(env)) and vars(env).keys().isdisjoint(("reset", "step"))


class StepCache:
    """Relies on the promise of `Env`: an episode depends on its start and its actions alone."""

    def __init__(self, env: Env) -> None:
        self.spec, self._env = env.spec, env
        self._save = env.save if saves(env) else lambda: None
        self._starts: dict[Start, SimState] = {}
        self._steps: dict[tuple[SimState, bytes, bool, SceneShift], SimState] = {}
        self._now: SimState | None = None

    def reset(self, start: Start) -> SimState:
        if start not in self._starts:
            with simulating():
                self._now = self._starts[start] = SimState(
                    start, self._env.reset(*start).copy(), self._save()
                )
        return self._starts[start]

    def step(
        self, state: SimState, action: np.ndarray, render: bool, shift: SceneShift, keep: bool
    ) -> SimState:
        """What follows `state`. `keep` says that another episode may take the same step."""
        env, key = self._env, (state, action.tobytes(), render, shift)
        if key in self._steps:
            return self._steps[key]
        with simulating():
            self._return_to(state)
            observation, probe = env.step(action, render, shift).copy(), env.probe
            self._now = SimState(
                state.start,
                observation,
                saved=self._save() if render else None,  # Episodes diverge, and wait for a batch, at replans.
                before=state,
                action=action.copy(),
                probe=_Readings(probe.constants, probe.state_hash, probe.read()) if probe else None,
                progress=env.progress,
                success=bool(env.success),
                ended=env.ended,
            )
        if keep:
            self._steps[key] = self._now
        return self._now

    def _return_to(self, state: SimState) -> None:
        """From the last state that was saved on the way there, without rendering."""
        actions: list[Any] = []
        while state is not self._now and state.saved is None and state.before:
            actions.append(state.action)
            state = state.before
        if state is self._now:
            pass
        elif state.saved is None:
            self._env.reset(*state.start)
        else:
            self._env.restore(state.saved)
        for action in reversed(actions):
            self._env.step(action, False)


class SharedEnv(Env):
    """One episode's view of the cache. It keeps the steps before the fault's onset, for other episodes."""

    def __init__(self, cache: StepCache, fault: FaultRun) -> None:
        self.spec, self._cache, self._fault = cache.spec, cache, fault

    def reset(
        self, task: str, initial_state: int | None, seed: int, shift: SceneShift = NO_SHIFT
    ) -> Observation:
        self._state, self._steps = self._cache.reset((task, initial_state, seed, shift)), 0
        return self._state.observation.copy()  # Other episodes will see the original.

    def step(self, action: np.ndarray, render: bool = True, shift: SceneShift = NO_SHIFT) -> Observation:
        keep = self._fault.onset is None or self._steps < self._fault.onset
        self._state, self._steps = self._cache.step(self._state, action, render, shift, keep), self._steps + 1
        self.progress, self.probe = self._state.progress, cast(Any, self._state.probe)
        self.ended = self._state.ended
        return self._state.observation.copy()

    @property
    def success(self) -> bool:
        return self._state.success
