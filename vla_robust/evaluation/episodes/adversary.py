"""Hands the policy under evaluation to the faults that attack it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from vla_robust.control import Controller, Method
from vla_robust.control.replan import batched_inputs
from vla_robust.core.observation import Observation
from vla_robust.core.seeding import keyed_rng
from vla_robust.envs.base import Env
from vla_robust.evaluation.episodes.nominal import nominal_episode
from vla_robust.evaluation.episodes.padding import padded
from vla_robust.faults import Fault, FaultRun
from vla_robust.policies import Policy
from vla_robust.policies.adversarial_patch import harm, optimise_patch
from vla_robust.policies.base import Inputs

PATCH_EPISODES = 10
MOST_PATCH_OBSERVATIONS = 500


class Attack:
    """PGD on one replan's frames. The attacker knows the present weights, and none of the methods."""

    def __init__(self, controller: Controller, fault: FaultRun, observation: Observation, step: int) -> None:
        self.controller, self.observation, self.done = controller, observation, False
        self._steps = (*observation.earlier, observation)
        query = {name: np.stack([each.frames[name] for each in self._steps]) for name in observation.frames}
        self.ascent = fault.ascent(query, step)
        self.noise = controller.policy.draw_noise(1, controller.rng("attack", step))
        self.kind = observation.instruction, self.ascent.iterations, *self.ascent.pixels
        """Attacks of one kind can share a batch."""

    def shown(self) -> Observation:
        """What the replan sees. An attack that no batch has taken runs now."""
        if not self.done:
            run_attacks([self], 1)
        query = self.ascent.frames
        *earlier, now = (
            replace(each, frames={name: query[name][place] for name in query})
            for place, each in enumerate(self._steps)
        )
        return replace(now, earlier=tuple(earlier))


def run_attacks(attacks: Sequence[Attack], batch: int) -> None:
    """The batch is always full, since its size changes the last bits of every gradient in it."""
    controller, spare = attacks[0].controller, batch - len(attacks)
    policy, ascents = controller.policy, [attack.ascent for attack in attacks]
    rngs = [ascent.rng for ascent in ascents] + [np.random.default_rng(0)] * spare

    def filled(rows: Tensor) -> Tensor:
        return padded(rows.to(policy.device), batch)

    with controller.computing():
        given, states, instructions = batched_inputs(policy, [attack.observation for attack in attacks])
        frames, rest = (
            {name: filled(each) for name, each in given.items()},
            (filled(states), instructions[:1] * batch),
        )
        clean = policy.sample(
            policy.encode(frames, *rest), filled(torch.cat([each.noise for each in attacks]))
        )
        for _ in range(ascents[0].iterations):
            pixels = [ascent.pixels for ascent in ascents]
            leaves = {
                name: filled(torch.from_numpy(np.stack([each[name] for each in pixels])))
                for name in pixels[0]
            }
            with torch.enable_grad():
                shown = frames | {
                    name: rearrange(leaf.requires_grad_(), "b t h w c -> b t c h w").reshape(
                        frames[name].shape
                    )
                    for name, leaf in leaves.items()
                }
                loss = harm(policy, (shown, *rest), clean, *rngs)
            found = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
            slopes = {
                name: each[: len(attacks)].cpu().numpy() for name, each in zip(leaves, found, strict=True)
            }
            if not all(np.isfinite(each).all() for each in slopes.values()):
                raise FloatingPointError("The attack's gradient is not finite. Check the precision.")
            for place, ascent in enumerate(ascents):
                ascent.step({name: each[place] for name, each in slopes.items()})
    for attack in attacks:
        attack.done = True


def biasing(policy: Policy, fault: FaultRun, step: int, gripper: bool) -> AbstractContextManager[None]:
    bias = fault.bias(step, policy.action_dim, gripper)
    return nullcontext() if bias is None else policy.biased(torch.from_numpy(bias))


class _Witness(Method):
    def __init__(self) -> None:
        self.seen: list[Observation] = []

    def on_frames(self, controller: Controller, observation: Observation) -> None:
        self.seen.append(observation)


def find_patch(env: Env, controller: Controller, fault: Fault, tick: Callable[[], None]) -> np.ndarray:
    """The fault's patch, optimised on the frozen policy's rollouts from placements of their own."""
    witness, tasks, rng = _Witness(), env.spec.tasks, keyed_rng("patch")
    controller.methods = [witness]
    seen: list[Observation] = []
    for number in range(PATCH_EPISODES):
        nominal_episode(env, controller, tasks[number % len(tasks)], ("patch", number), tick)
        kept = rng.permutation(len(witness.seen))[: MOST_PATCH_OBSERVATIONS // PATCH_EPISODES]
        seen, witness.seen = seen + [witness.seen[index] for index in kept], []
    return patch_against(controller, seen, fault, rng, tick)


def patch_against(
    controller: Controller,
    seen: Sequence[Observation],
    fault: Fault,
    rng: np.random.Generator,
    tick: Callable[[], None],
) -> np.ndarray:
    """The fault's patch, optimised on these clean observations."""
    policy = controller.policy

    def draw(count: int, rng: np.random.Generator) -> Inputs:
        tick()
        return batched_inputs(policy, [seen[index] for index in rng.integers(len(seen), size=count)])

    patches = fault.blank_patches
    cameras = [patch.camera for patch in patches if patch.camera in policy.cameras]
    with controller:
        controller.reset("patch")  # For the evaluation mode.
        with controller.computing():
            return optimise_patch(policy, draw, cameras, patches[0].iterations, patches[0].rate, rng)
