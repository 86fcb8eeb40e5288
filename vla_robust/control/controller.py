"""Turns observations into actions, one control step at a time."""

import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Self, cast

import numpy as np
import torch

from vla_robust.actuation import Actuation
from vla_robust.cameras.health import FROZEN, HealthJudge
from vla_robust.control.calibration import Calibration, needed_statistics
from vla_robust.control.history import History
from vla_robust.control.hooks import Method, Oracle, all_batchable, check_methods
from vla_robust.control.replan import Replan, check_frames, normalised_states, state_batch
from vla_robust.control.weak import NO_WEAK_POLICY, check_weak_policy
from vla_robust.core.observation import Observation
from vla_robust.core.seeding import keyed_rng
from vla_robust.errors import InputError
from vla_robust.policies.base import Policy
from vla_robust.policies.override import NO_OVERRIDE, Override

LATENCY = "latency"
"""The entry of a replan's trace that holds its wall time in seconds."""


class Controller:
    """Call `reset`, then `act` once per control step, and `close` at the end (or use `with`).

    The caller owns the environment or the arm. A chunk of H actions is predicted every E steps:

        step    0   E   2E
        chunk 0 |===|-----------|       === executed
        chunk 1     |===|-----------|   --- leftover

    Args:
        executed_steps: E. The checkpoint's own `n_action_steps` is never used.
        methods: their hooks run in this order.
        autocast: compute in bfloat16 where that is safe.
        calibration, weak_policy, actuation: for the methods that need them.
    """

    def __init__(
        self,
        policy: Policy,
        executed_steps: int,
        methods: Sequence[Method] = (),
        autocast: bool = False,
        *,
        calibration: Calibration | None = None,
        weak_policy: Policy | None = None,
        actuation: Actuation | None = None,
    ) -> None:
        check_executed_steps(executed_steps, policy.chunk_size)
        check_methods(methods, policy, executed_steps)
        if calibration:
            calibration.check(policy, executed_steps, methods)
        elif needed := needed_statistics(methods):
            raise InputError(
                f"The methods need a calibration ({', '.join(kind.name for kind in needed)}). Run "
                "`python -m vla_robust.calibrate`, and pass `calibration=Calibration.open(folder, policy)`."
            )
        if weak_policy:
            check_weak_policy(weak_policy, policy)
        elif any(method.needs_weak_policy() for method in methods):
            raise InputError(NO_WEAK_POLICY)
        self.calibration, self.weak_policy, self.actuation = calibration, weak_policy, actuation
        self.policy, self.executed_steps, self.methods = policy, executed_steps, methods
        self.replan: Replan | None = None
        """The latest one. None while the arm holds."""
        self.trace: dict[str, float] = {}
        """The latest replan's, also while the arm holds."""
        self.override, self.holding = NO_OVERRIDE, False
        """Both are cleared at each replan, for `on_frames` to set."""
        self.sent: np.ndarray | None = None
        """The last action, which a hold repeats. Set it after `reset` if the robot still follows one."""
        self.dead_cameras: Mapping[str, str] = {}
        """Camera name to state, from a caller that checks them at every step. Detectors add their own."""
        self._autocast = autocast
        self._key: tuple[int | str, ...] | None = None
        self._queue: deque[np.ndarray] = deque()
        self._history = History(policy.history)
        self._undo = ExitStack()
        self._prepared: float | None = None
        """The seconds that the first half of a replan took, until its second half."""

    def reset(self, *key: int | str) -> None:
        """Start an episode whose random draws depend on `key` alone: a seed, and whatever else names it."""
        self.close()
        self._key, self._replans, self._asked = key, 0, 0
        self.sent = None
        self._judge = HealthJudge(partial(normalised_states, self.policy))
        for module in self.policy.modules():
            if module.training:
                self._undo.callback(setattr, module, "training", True)
        self.policy.eval()
        self.policy.reset()
        for method in self.methods:
            self._undo.callback(self._end, method)
            with self.computing():
                method.on_episode_start(self)

    @property
    def replans_next(self) -> bool:
        return not self._queue

    @property
    def wants_frames(self) -> bool:
        """Whether the next `act` needs frames: to replan, or for the history of a replan that is near."""
        return len(self._queue) < self.policy.history

    @property
    def queued(self) -> tuple[np.ndarray, ...]:
        """The actions until the next replan, as they are before any method's `on_action`."""
        return tuple(self._queue)

    def rng(self, stream: str, index: int) -> np.random.Generator:
        """The episode's random numbers for one purpose and one replan. Streams do not disturb each other."""
        return keyed_rng(*self._running(), stream, index)

    def prepare(self, observation: Observation, oracle: Oracle | None = None) -> Replan | None:
        """The first half of a replan, up to the policy's input. `act` runs it unless the caller has.

        If all the methods are `batchable`, the caller may set the chunk in between, and put the time that
        it took in the trace. None means that the arm holds.
        """
        started, observation = time.perf_counter(), self._history.complete(observation)
        self._running()
        if self._queue or self._prepared is not None:
            raise RuntimeError("Call `prepare` only when `replans_next`, and once before `act`.")
        self._check_frames(observation)
        with self.computing():
            self.trace, self.override, self.holding = {}, self._freshness(observation), False
            for method in self.methods:
                method.on_frames(self, observation)
            # After a hold, the last leftover is not what was executed.
            self.replan = None if self.holding else self._ask(observation, oracle)
        self._prepared = time.perf_counter() - started
        return self.replan

    def act(self, observation: Observation, oracle: Oracle | None = None) -> np.ndarray:
        """The action to send now, in the robot's units. It is always finite."""
        self._running()
        with self.computing() if self.methods or not self._queue else nullcontext():
            if not self._queue:
                self._fill_queue(observation, oracle)
            self._history.record(observation)
            action = self._queue.popleft()
            for method in self.methods:
                if self.holding:
                    method.on_hold(self, action.copy())
                else:
                    action = method.on_action(self, action)
        if not np.isfinite(action).all():
            raise FloatingPointError(f"The action {action} is not finite. Check the state and the precision.")
        self.sent = action.copy()
        return action

    def skip_to(self, index: int) -> None:
        """For a replay that leaves replans out: the next has this index, and so its noise, and no leftover.

        A replan that was only prepared is dropped. The caller gives each observation its `earlier`.
        """
        self._replans, self.replan, self._prepared = index, None, None
        self._queue.clear()

    def close(self) -> None:
        """End the episode, and leave the policy as it was found."""
        try:
            self._undo.close()
        finally:
            self._key = self.replan = self._prepared = None
            self._queue.clear()
            self._history, self.holding = History(self.policy.history), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _running(self) -> tuple[int | str, ...]:
        if self._key is None:
            raise RuntimeError("No episode is running. Call `reset(seed)` first.")
        return self._key

    def _fill_queue(self, observation: Observation, oracle: Oracle | None) -> None:
        if self._prepared is None:
            self.prepare(observation, oracle)
        started, self._prepared = time.perf_counter() - (self._prepared or 0.0), None
        if self.replan is None:
            assert self.actuation, "A hold needs `actuation`."
            actions = np.tile(self.actuation.still(self.sent, observation.state), (self.executed_steps, 1))
        else:
            actions = self._answer(self.replan)
        self._queue.extend(actions)
        self._replans += 1
        self.trace[LATENCY] = self.trace.get(LATENCY, 0.0) + time.perf_counter() - started

    def _check_frames(self, observation: Observation) -> None:
        if missing := [name for name in self.policy.cameras if name not in observation.frames]:
            given = ", ".join(observation.frames)
            raise InputError(f"The policy needs the {missing[0]} camera, and got only: {given}.")
        check_frames(observation.frames)
        if self.calibration and not self._replans:
            self.calibration.check_frames({name: frame.shape for name, frame in observation.frames.items()})

    def _freshness(self, observation: Observation) -> Override:
        """A policy that was trained with indicators gets them under every method."""
        if not self.policy.reads_freshness:
            return NO_OVERRIDE
        dead = self._judge.dead(observation.frames, observation.state) | dict(self.dead_cameras)
        return Override(stale=frozenset(name for name in dead if dead[name] == FROZEN))

    def _ask(self, observation: Observation, oracle: Oracle | None) -> Replan:
        policy, previous, index = self.policy, self.replan, self._replans
        noise = policy.draw_noise(1, self.rng("flow", index))
        if index and not previous:
            policy.resume()
        self._tell(oracle)
        for method in self.methods:
            observation = method.on_observation(self, observation)
        state, leftover = state_batch(observation), None
        if previous:
            previous.previous = None
            if self.executed_steps < policy.chunk_size:
                then = state_batch(previous.observation)
                leftover = policy.leftover(previous.chunk[None], self.executed_steps, then, state)[0]
        return Replan(index, policy, observation.copy(), noise, previous, leftover, self.trace, self.override)

    def _answer(self, replan: Replan) -> np.ndarray:
        if not all_batchable(self.methods):
            replan.encode_now()
        for method in self.methods:
            method.on_encoding(self, replan)
        replan.sample_now()
        for method in self.methods:
            method.on_replan(self, replan)
        for method in self.methods:
            method.on_plan(self, replan)
        self.trace, self._asked = replan.trace, self._asked + 1
        if self.policy.stateful and self.policy.calls != self._asked:
            raise InputError(
                f"This {self.policy.family} policy keeps state, and gave {self.policy.calls} chunks for "
                f"{self._asked} replans. Use no method that samples it, and run one episode at a time."
            )
        chunk = replan.chunk if replan.plan is None else replan.plan
        actions = self.policy.to_robot(chunk[None], state_batch(replan.observation))
        return actions[0, : self.executed_steps].numpy().copy()

    def _tell(self, oracle: Oracle | None) -> None:
        for method in self.methods:
            if needs := method.needs_oracle():
                if oracle is None or any(getattr(oracle, name) is None for name in needs):
                    raise InputError(
                        f"These settings of {type(method).__name__} need an oracle ({', '.join(needs)}), "
                        "which only a simulated fault on the frames can give. Use its default settings."
                    )
                # Reading a field that it did not declare raises AttributeError.
                declared = SimpleNamespace(**{name: getattr(oracle, name) for name in needs})
                method.on_oracle(self, cast(Oracle, declared))

    def _end(self, method: Method) -> None:
        with self.computing():
            method.on_episode_end(self)

    @contextmanager
    def computing(self) -> Iterator[None]:
        """The same modes whoever calls. Under a Trainer's inference mode no method could take a gradient,
        and autocast's cache would hide a change of weights."""
        autocast = torch.autocast(
            self.policy.device.type, torch.bfloat16, self._autocast, cache_enabled=False
        )
        callers_dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)  # A Trainer with precision="bf16-true" has changed it.
        try:
            with torch.inference_mode(False), torch.no_grad(), autocast:
                yield
        finally:
            torch.set_default_dtype(callers_dtype)


def check_executed_steps(executed_steps: int, chunk_size: int) -> None:
    if not 1 <= executed_steps <= chunk_size:
        raise InputError(
            f"executed_steps={executed_steps} must be from 1 to the policy's chunk size, {chunk_size}."
            + " It gives one action at a time, so set executed_steps=1." * (chunk_size == 1)
        )
