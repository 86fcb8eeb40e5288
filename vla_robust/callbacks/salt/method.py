"""SALT (Lee et al., arXiv 2610.07946): learn, while the robot runs, from the last chunk's leftover."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from vla_robust.callbacks.salt.gate import GateStatistic, gate_cameras, joint_score, read_gates, token_changes
from vla_robust.callbacks.salt.plans import Plans, other_plan
from vla_robust.callbacks.salt.singular_values import Scales
from vla_robust.control import Controller, Method, Oracle, Replan, Statistic
from vla_robust.control.hooks import check_leftover
from vla_robust.control.replan import encode, state_batch
from vla_robust.core.numbers import flag, real_number, whole_number
from vla_robust.core.observation import Observation
from vla_robust.errors import InputError, check_choice
from vla_robust.policies import Policy, PolicyInfo
from vla_robust.policies.compiling import weights_as_constants

TARGETS = ("leftover", "shuffled", "other_episode", "clean_input")


class SALT(Method):
    """Once the gate is open, each replan takes Adam steps on the flow-matching loss for the leftover.

    What moves is the log-scales β of the singular values of the policy's `adaptable_layers`.
    The defaults are the paper's method, and the settings from `gate` on are its ablations.

    Args:
        steps, rate: Adam's, for each update.
        bound: |β| is clipped to this after each step.
        draws: pairs of noise and flow time in each step.
        cameras: those that open the gate, by name or kind. None means the fixed ones.
        gate: False updates at every replan, and needs no calibration.
        once: update only at the first chance, and keep the weights for that replan alone.
        reset: start from β = 0 and a new optimizer at each replan.
        skip_onset: make no update at the fault's onset. This needs an oracle.
        offset: take the leftover from this many steps later. Past the chunk's ends, its ends repeat.
        supervised: how many of the target's first actions count. None means all.
        target: one of `TARGETS`. "clean_input" is the frozen policy's chunk for the frames without
            the fault, and needs an oracle.
    """

    interleaves = True

    def __init__(
        self,
        *,
        steps: int = 5,
        rate: float = 0.06,
        bound: float = 0.15,
        draws: int = 8,
        cameras: Sequence[str] | None = None,
        gate: bool = True,
        once: bool = False,
        reset: bool = False,
        skip_onset: bool = False,
        offset: int = 0,
        supervised: int | None = None,
        target: str = "leftover",
    ) -> None:
        check_choice("target", target, TARGETS)
        if offset and target != "leftover":
            raise InputError(f"offset={offset} shifts the leftover, but target={target}. Drop one of them.")
        if cameras is not None and (isinstance(cameras, str) or not cameras):
            raise InputError(f"cameras={cameras!r} is not a list of cameras. Give one such as [scene].")
        self.cameras = None if cameras is None else list(cameras)
        self.steps, self.draws = whole_number("steps", steps, 1, 1000), whole_number("draws", draws, 1, 1000)
        self.rate, self.bound = real_number("rate", rate, 0, 10), real_number("bound", bound, 0, 10)
        self.gate, self.once, self.reset = flag("gate", gate), flag("once", once), flag("reset", reset)
        self.skip_onset = flag("skip_onset", skip_onset)
        self.offset = whole_number("offset", offset, -1000, 1000)
        self.supervised = None if supervised is None else whole_number("supervised", supervised, 1, 1000)
        self.target = target

    def needs_capabilities(self) -> tuple[str, ...]:
        return "flow", "adaptable_layers", "tokens"

    def needs_statistics(self) -> tuple[type[Statistic], ...]:
        return (GateStatistic,) * self.gate + (Plans,) * (self.target == "other_episode")

    def needs_oracle(self) -> tuple[str, ...]:
        return ("at_onset",) * self.skip_onset + ("clean_frames",) * (self.target == "clean_input")

    def check_policy(self, policy: Policy | PolicyInfo, executed_steps: int) -> None:
        check_leftover(self, policy, executed_steps)
        moves_steps = self.offset or self.target in ("shuffled", "other_episode")
        if moves_steps and isinstance(policy, Policy) and policy.relative:
            raise InputError(
                f"target={self.target} with offset={self.offset} takes actions from other steps or episodes, "
                "where this policy's relative actions mean another motion. Use it on absolute actions."
            )
        if self.gate:
            gate_cameras(policy.inputs, self.cameras)
        if (self.supervised or 0) > policy.chunk_size - executed_steps:
            raise InputError(
                f"supervised={self.supervised} is more than the {policy.chunk_size - executed_steps} "
                "actions of the leftover. Lower it."
            )

    def on_episode_start(self, controller: Controller) -> None:
        if self.gate:
            assert controller.calibration
            tensors = controller.calibration[GateStatistic]
            self._gates = read_gates(tensors, controller.policy.inputs, self.cameras)
        self._scales = Scales(controller.policy.adaptable_layers())
        self._open, self._updates = not self.gate, 0
        self._start_over()

    def on_oracle(self, controller: Controller, oracle: Oracle) -> None:
        self._oracle = oracle

    def on_observation(self, controller: Controller, observation: Observation) -> Observation:
        if self._scales.applied and (self.once or self.reset):
            self._start_over()
        return observation

    def on_encoding(self, controller: Controller, replan: Replan) -> None:
        if not self._open and (changes := token_changes(controller, replan, self._gates)) is not None:
            found, limit = joint_score(changes, self._gates).tolist()
            self._open = found > limit
            replan.trace |= {"gate_score": found, "gate_threshold": limit}
        if self.gate:
            replan.trace["gate_open"] = self._open
        skipped = (self.once and self._updates) or (self.skip_onset and self._oracle.at_onset)
        replan.trace["updated"] = False
        if self._open and replan.leftover is not None and not skipped:
            self._update(controller, replan, self._target(controller, replan)[: self.supervised])

    @contextmanager
    def paused(self) -> Iterator[None]:
        applied, self._scales.applied = self._scales.applied, False
        try:
            yield
        finally:
            self._scales.applied = applied

    def on_episode_end(self, controller: Controller) -> None:
        if scales := vars(self).pop("_scales", None):
            scales.remove()
        for name in ("_optimizer", "_oracle", "_gates"):
            vars(self).pop(name, None)

    def _start_over(self) -> None:
        self._scales.applied = False
        self._optimizer = torch.optim.Adam([self._scales.beta.zero_()], lr=self.rate)

    def _update(self, controller: Controller, replan: Replan, target: Tensor) -> None:
        """Adapt, and draw the chunk again from the same encoding and noise. Undo it all if not finite."""
        policy, beta, optimizer = controller.policy, self._scales.beta, self._optimizer
        before = beta.clone(), deepcopy(optimizer.state_dict())
        rng, losses = controller.rng("update", replan.index), []
        self._scales.applied = True
        for _ in range(self.steps):
            noise = policy.draw_noise(self.draws, rng)
            time = policy.adaptation_times(torch.from_numpy(rng.random(self.draws, np.float32)))
            with torch.enable_grad(), weights_as_constants(policy):
                loss = policy.cached_loss(replan.encoding, target[None], noise, time)
            # Not `backward`, which would fill the gradients of a policy that someone is training.
            (beta.grad,) = torch.autograd.grad(loss, beta)
            optimizer.step()
            beta.clamp_(-self.bound, self.bound)
            losses.append(loss.detach())
        replan.chunk = replan.sample()
        results = (torch.stack(losses), beta, optimizer.state[beta]["exp_avg_sq"], replan.chunk)
        checks = torch.stack([result.isfinite().all() for result in results])
        # One read, after all the work is queued.
        finite, first, last = torch.stack([checks.all().float(), losses[0], losses[-1]]).tolist()
        if finite:
            self._updates += 1
            replan.trace |= {"updated": True, "loss": first, "last_loss": last}
        else:
            beta.copy_(before[0])
            optimizer.load_state_dict(before[1])
            replan.chunk = replan.sample()
            replan.trace["rolled_back"] = True

    def _target(self, controller: Controller, replan: Replan) -> Tensor:
        policy, executed, previous = controller.policy, controller.executed_steps, replan.previous
        assert previous and replan.leftover is not None
        if self.target == "other_episode":
            return other_plan(controller, replan.observation.instruction, previous.index)[executed:]
        if self.target == "clean_input":
            return self._clean_chunk(replan)[: len(replan.leftover)]
        if self.target == "shuffled":
            order = controller.rng("shuffle", replan.index).permutation(policy.chunk_size)
        elif self.offset:
            order = (np.arange(policy.chunk_size) + self.offset).clip(0, policy.chunk_size - 1)
        else:
            return replan.leftover
        states = state_batch(previous.observation), state_batch(replan.observation)
        return policy.leftover(previous.chunk[None], 0, *states)[0, order[executed:]]

    def _clean_chunk(self, replan: Replan) -> Tensor:
        assert self._oracle.clean_frames is not None
        encoding = encode(replan.policy, replace(replan.observation, frames=self._oracle.clean_frames))
        with self.paused():
            return replan.policy.sample(encoding, replan.noise)[0].float()
