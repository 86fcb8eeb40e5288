"""Turns observations into actions, one control step at a time."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Self

import numpy as np
import torch
from einops import rearrange

from vla_robust.control.hooks import Method, Replan
from vla_robust.errors import InputError
from vla_robust.observation import Observation
from vla_robust.policies.base import Policy
from vla_robust.seeding import keyed_rng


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
    """

    def __init__(
        self, policy: Policy, executed_steps: int, methods: Sequence[Method] = (), autocast: bool = False
    ) -> None:
        check_executed_steps(executed_steps, policy.chunk_size)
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

    def act(self, observation: Observation) -> np.ndarray:
        """The action to send now, in the robot's units. It is always finite."""
        with self._computing():
            if not self._queue:
                self._replan(observation)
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

    def _replan(self, observation: Observation) -> None:
        policy, previous = self.policy, self.replan
        index = previous.index + 1 if previous else 0
        noise = torch.from_numpy(
            self.rng("flow", index).standard_normal((1, *policy.noise_shape), np.float32)
        )
        for method in self.methods:
            observation = method.on_observation(self, observation)
        frames = {role: _as_batch(role, frame) for role, frame in observation.frames.items()}
        encoding = policy.encode(frames, torch.tensor(observation.state)[None], [observation.instruction])
        has_leftover = previous is not None and self.executed_steps < policy.chunk_size
        leftover = previous.chunk[self.executed_steps :] if previous and has_leftover else None
        self.replan = Replan(index, encoding, noise, policy.sample(encoding, noise)[0].float(), leftover)
        for method in self.methods:
            method.on_replan(self, self.replan)
        self._queue.extend(policy.to_robot(self.replan.chunk[None])[0, : self.executed_steps].numpy().copy())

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
        with torch.inference_mode(False), torch.no_grad(), autocast:
            yield


def check_executed_steps(executed_steps: int, chunk_size: int) -> None:
    if not 1 <= executed_steps <= chunk_size:
        raise InputError(
            f"executed_steps={executed_steps} must be from 1 to the policy's chunk size, {chunk_size}."
        )


def _as_batch(role: str, frame: np.ndarray) -> torch.Tensor:
    if frame.dtype != np.uint8 or frame.ndim != 3:
        raise InputError(
            f"The {role} frame is {frame.dtype} of shape {frame.shape}. Give uint8, height × width × 3."
        )
    return torch.from_numpy(rearrange(frame, "h w c -> 1 c h w").copy()) / 255
