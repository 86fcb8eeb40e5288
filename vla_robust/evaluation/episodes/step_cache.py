"""Many episodes on one simulator, which takes a step that several of them share only once.

This is all that runs in a simulator's own process, so nothing here may import torch.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from vla_robust.core.child import pickled, portable
from vla_robust.core.observation import Observation
from vla_robust.core.scene import SceneShift
from vla_robust.envs.base import Env, EnvSpec
from vla_robust.envs.graphics import renderer_name, rendering_on
from vla_robust.errors import InputError, SimulatorError

Start = tuple[str, int | None, int, SceneShift]
"""The arguments of `Env.reset`."""


class Move(NamedTuple):
    """The arguments of `Env.step`."""

    action: np.ndarray
    render: bool
    shift: SceneShift

    @property
    def key(self) -> tuple[bytes, bool, SceneShift]:
        return self.action.tobytes(), self.render, self.shift


class _Readings(NamedTuple):
    """What a Probe gave at one step."""

    constants: dict[str, np.ndarray]
    state_hash: str
    reading: dict[str, np.ndarray]

    def read(self) -> dict[str, np.ndarray]:
        return self.reading


class Outcome(NamedTuple):
    """All that an episode reads of the simulator at one step."""

    observation: Observation
    probe: _Readings | None = None
    progress: float | None = None
    success: bool = False
    ended: bool = False


@dataclass(eq=False)
class _State:
    """The simulator after some actions from a start."""

    start: Start
    outcome: Outcome
    saved: Any
    before: "_State | None" = None
    action: np.ndarray | None = None


@dataclass
class _Instance:
    env: Env
    now: _State | None = None


@dataclass
class _Place:
    """One episode's. `path` is where its last request began, and each step that it took."""

    instance: _Instance
    shared: dict[Any, _State]
    path: list[_State]


@contextmanager
def simulating() -> Iterator[None]:
    """Whatever the simulator raises is its own failure, and never the task's."""
    try:
        yield
    except (InputError, SimulatorError):
        raise
    except Exception as error:
        raise SimulatorError(f"{type(error).__name__}: {error}") from error


def saves(env: Env) -> bool:
    """`save` is not inherited: a subclass, or a wrapped `step`, may keep state that it would miss."""
    return "save" in vars(type(env)) and vars(env).keys().isdisjoint(("reset", "step"))


class StepCache:
    """Relies on the promise of `Env`: an episode depends on its start and its actions alone.

    Each running episode has a numbered seat. If the environment saves its states, all the seats take turns
    on one instance of it. Otherwise each seat gets its own. All running episodes are of one task.
    """

    def __init__(self) -> None:
        self._undo = ExitStack()
        self._instances: dict[int, _Instance] = {}
        self._places: dict[int, _Place] = {}
        self._shared: dict[Any, _State] = {}
        self._shared_by: tuple[Any, ...] = ()

    def open(self, build: Callable[[], Env], gpu: int | None) -> tuple[EnvSpec, bool]:
        """The environment's spec, and whether it saves."""
        self._build = build
        self._undo.enter_context(rendering_on(gpu))
        env = self._instance(0).env
        self._saves = saves(env)
        return env.spec, self._saves

    def renderer(self) -> str:
        return renderer_name()

    def reset(self, seat: int, start: Start) -> Outcome:
        instance = self._instance(0 if self._saves else seat)
        if start[:1] != self._shared_by[:1]:  # Saved states would keep the last task's scene in memory.
            self._places, instance.now = {}, None
        if start[:3] != self._shared_by:  # The episodes of an initial state come one after another.
            self._shared, self._shared_by = {}, start[:3]
        if start not in self._shared:
            with simulating():
                instance.now, outcome = None, Outcome(instance.env.reset(*start).copy())
                instance.now = self._shared[start] = _State(start, outcome, self._save(instance.env))
        self._places[seat] = _Place(instance, self._shared, [self._shared[start]])
        return self._shared[start].outcome

    def step(self, seat: int, moves: Sequence[Move], undone: int, keep: bool) -> list[Outcome]:
        """It stops early at the episode's end.

        Args:
            undone: how many of the last request's steps to take back first.
            keep: whether another episode may take the same steps.
        """
        place = self._places[seat]
        path = place.path = [place.path[-1 - undone]]
        for move in moves:
            key = path[-1], move.key
            path.append(place.shared.get(key) or self._take(place.instance, path[-1], move))
            if keep:
                place.shared[key] = path[-1]
            if path[-1].outcome.success or path[-1].outcome.ended:
                break
        return [state.outcome for state in path[1:]]

    def close(self) -> None:
        self._undo.close()

    def _instance(self, number: int) -> _Instance:
        if number not in self._instances:
            self._instances[number] = _Instance(self._undo.enter_context(self._build()))
        return self._instances[number]

    def _save(self, env: Env) -> Any:
        return env.save() if self._saves else None

    def _take(self, instance: _Instance, state: _State, move: Move) -> _State:
        env = instance.env
        with simulating():
            self._return_to(instance, state)
            observation, probe = env.step(*move).copy(), env.probe
            saved = self._save(env) if move.render else None  # Episodes diverge, and wait, at replans.
            readings = _Readings(probe.constants, probe.state_hash, probe.read()) if probe else None
            outcome = Outcome(observation, readings, env.progress, bool(env.success), env.ended)
        before = state if saved is None else None
        instance.now = _State(state.start, outcome, saved, before, move.action.copy())
        return instance.now

    @staticmethod
    def _return_to(instance: _Instance, state: _State) -> None:
        """From the last state that was saved on the way there, without rendering."""
        actions: list[Any] = []
        now, instance.now = instance.now, None
        while state is not now and state.before:
            actions.append(state.action)
            state = state.before
        if state is now:
            pass
        elif state.saved is None:
            instance.env.reset(*state.start)
        else:
            instance.env.restore(state.saved)
        for action in reversed(actions):
            instance.env.step(action, False)


def serve(connection: Connection) -> None:
    """Answers calls of a `StepCache`'s methods, in order, each with a result and an error."""
    # A frame is larger than a pipe holds, and the next steps must not wait until it is read.
    with closing(StepCache()) as cache, ThreadPoolExecutor(1) as sender:
        while True:
            request = connection.recv_bytes()
            try:
                method, arguments = pickle.loads(request)
                reply = pickled((method(cache, *arguments), None))
            except Exception as error:
                reply = pickled((None, portable(error, "A simulator")))
            sender.submit(connection.send_bytes, reply)
