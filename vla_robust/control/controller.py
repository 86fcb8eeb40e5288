"""Turns observations into actions, one control step at a time."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Self

import numpy as np
import torch

from vla_robust.control.calibration import Calibration, needed_statistics
from vla_robust.control.hooks import Method, Oracle
from vla_robust.control.replan import Replan, encode, state_batch
from vla_robust.control.weak import NO_WEAK_POLICY, check_weak_policy
from vla_robust.errors import InputError
from vla_robust.observation import Observation
from vla_robust.policies.base import Policy
from vla_robust.seeding import keyed_rng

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
        calibration, weak_policy: for the methods that need them.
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
    ) -> None:
        check_executed_steps(executed_steps, policy.chunk_size)
        for method in methods:
            method.check_policy(policy, executed_steps)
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
        self.calibration, self.weak_policy = calibration, weak_policy
        self.policy, self.executed_steps, self.methods = policy, executed_steps, methods
        self.replan: Replan | None = None
        """The latest one."""
        self._autocast = autocast
        self._key: tuple[int | str, ...] | None = None
        self._queue: deque[np.ndarray] = deque()
        self._undo = ExitStack()

    def reset(self, *key: int | str) -> None:
        """Start an episode whose random draws depend on `key` alone: a seed, and whatever else names it."""
        self.close()
        self._key = key
        for module in self.policy.modules():
            if module.training:
                self._undo.callback(setattr, module, "training", True)
        self.policy.eval()
        for method in self.methods:
            self._undo.callback(self._end, method)
            with self._computing():
                method.on_episode_start(self)

    @property
    def wants_frames(self) -> bool:
        """Whether the next `act` replans, and so needs an observation with frames."""
        return not self._queue

    def rng(self, stream: str, index: int) -> np.random.Generator:
        """The episode's random numbers for one purpose and one replan. Streams do not disturb each other."""
        if self._key is None:
            raise RuntimeError("No episode is running. Call `reset(seed)` first.")
        return keyed_rng(*self._key, stream, index)

    def act(self, observation: Observation, oracle: Oracle | None = None) -> np.ndarray:
        """The action to send now, in the robot's units. It is always finite."""
        with self._computing():
            if not self._queue:
                self._replan(observation, oracle)
            action = self._queue.popleft()
            for method in self.methods:
                action = method.on_action(self, action)
        if not np.isfinite(action).all():
            raise FloatingPointError(f"The action {action} is not finite. Check the state and the precision.")
        return action

    def close(self) -> None:
        """End the episode, and leave the policy as it was found."""
        try:
            self._undo.close()
        finally:
            self._key = self.replan = None
            self._queue.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _replan(self, observation: Observation, oracle: Oracle | None) -> None:
        started, policy, previous = time.perf_counter(), self.policy, self.replan
        index = previous.index + 1 if previous else 0
        noise = torch.from_numpy(
            self.rng("flow", index).standard_normal((1, *policy.noise_shape), np.float32)
        )
        if self.calibration and not previous:
            self.calibration.check_frames({role: frame.shape for role, frame in observation.frames.items()})
        self._tell(oracle)
        for method in self.methods:
            observation = method.on_observation(self, observation)
        encoding, state, leftover = encode(policy, observation), state_batch(observation), None
        if previous:
            previous.previous = None
            if self.executed_steps < policy.chunk_size:
                then = state_batch(previous.observation)
                leftover = policy.leftover(previous.chunk[None], self.executed_steps, then, state)[0]
        # The caller may write the next state into the same array.
        observation = replace(observation, state=observation.state.copy())
        self.replan = replan = Replan(index, policy, observation, encoding, noise, previous, leftover)
        for method in self.methods:
            method.on_encoding(self, replan)
        replan.chunk = replan.chunk  # Sampled by now, so that what a later hook changes cannot reach it.
        for method in self.methods:
            method.on_replan(self, replan)
        actions = policy.to_robot(replan.chunk[None], state)
        self._queue.extend(actions[0, : self.executed_steps].numpy().copy())
        replan.trace[LATENCY] = time.perf_counter() - started

    def _tell(self, oracle: Oracle | None) -> None:
        for method in self.methods:
            if needs := method.needs_oracle():
                if oracle is None or any(getattr(oracle, name) is None for name in needs):
                    raise InputError(
                        f"These settings of {type(method).__name__} need an oracle ({', '.join(needs)}), "
                        "which only a simulated fault on the frames can give. Use its default settings."
                    )
                method.on_oracle(self, oracle)

    def _end(self, method: Method) -> None:
        with self._computing():
            method.on_episode_end(self)

    @contextmanager
    def _computing(self) -> Iterator[None]:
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
        )
