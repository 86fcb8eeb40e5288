"""What a run-time method can see and change. It sees what a robot would, and nothing of the fault."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from lightning.pytorch import Callback
from torch import Tensor

from vla_robust.control.replan import Replan
from vla_robust.core.fingerprint import Identified
from vla_robust.core.observation import Frames, Observation
from vla_robust.errors import InputError
from vla_robust.policies.capabilities import require

if TYPE_CHECKING:
    from vla_robust.control.controller import Controller
    from vla_robust.policies import Policy, PolicyInfo


@dataclass(frozen=True)
class Oracle:
    """What no robot knows at a replan. Only experimental controls get it, and every output says so."""

    at_onset: bool
    clean_frames: Frames | None
    """None if the fault is in the scene itself, so that no clean frame was rendered."""


class Method(Identified, Callback):
    """Base class of run-time methods. Each hook does nothing by default, and runs without gradients.

    At a replan the hooks run in the order below, each for every method of the stack before the next.
    """

    changes_encoder: ClassVar[bool] = False
    """Whether encodings of different replans come from different weights."""
    batchable: ClassVar[bool] = False
    """Whether it leaves the policy, the encoding and the noise alone. An evaluation may then sample its
    chunks in a batch with other episodes', or once for all that ask the same, and hands them over on the CPU.
    A subclass must say so anew."""
    interleaves: ClassVar[bool] = False
    """Whether other episodes may use the policy while it is `paused`. A subclass must say so anew."""

    def needs_capabilities(self) -> tuple[str, ...]:
        """What it needs of the policy beyond chunks: names from `policies.capabilities`."""
        return ()

    def needs_actuation(self) -> bool:
        """Whether it may set `controller.holding`, which needs to know how to keep the robot still."""
        return False

    def needs_statistics(self) -> tuple[type["Statistic"], ...]:
        """What it reads from `controller.calibration`."""
        return ()

    def needs_weak_policy(self) -> bool:
        """Whether it reads `controller.weak_policy`."""
        return False

    def needs_oracle(self) -> tuple[str, ...]:
        """The fields of `Oracle` that it reads in `on_oracle`."""
        return ()

    def check_policy(self, policy: "Policy | PolicyInfo", executed_steps: int) -> None:
        """Raise InputError, before anything runs, for a policy or an E that it cannot work with."""

    def on_episode_start(self, controller: "Controller") -> None:
        """Forget the last episode."""

    def on_frames(self, controller: "Controller", observation: Observation) -> None:
        """Judge the cameras as they come. It may set `controller.override`, or `controller.holding`.

        While the arm holds, the policy is not asked, and only this hook and `on_hold` run.
        """

    def on_oracle(self, controller: "Controller", oracle: Oracle) -> None:
        """Called only if `needs_oracle`."""

    def on_observation(self, controller: "Controller", observation: Observation) -> Observation:
        """Return what the policy is to see at a replan."""
        return observation

    def on_encoding(self, controller: "Controller", replan: Replan) -> None:
        """Change how the chunk is drawn from the encoding: the expert's weights, or the noise."""

    def on_replan(self, controller: "Controller", replan: Replan) -> None:
        """Inspect or replace `replan.chunk`."""

    def on_plan(self, controller: "Controller", replan: Replan) -> None:
        """Read the final chunk. It may set `replan.plan`, which is then executed instead."""

    def on_action(self, controller: "Controller", action: np.ndarray) -> np.ndarray:
        """Return the action to send, in the robot's units."""
        return action

    def on_hold(self, controller: "Controller", action: np.ndarray) -> None:
        """Called in the place of `on_action` while the arm holds. It cannot change what is sent."""

    def paused(self) -> AbstractContextManager[None]:
        """An evaluation simulates inside this block. To interleave, leave the policy unchanged meanwhile."""
        return nullcontext()

    def on_episode_end(self, controller: "Controller") -> None:
        """Undo every change to the policy. This also runs after an exception."""


def check_methods(methods: Iterable[Method], policy: "Policy | PolicyInfo", executed_steps: int) -> None:
    """Refuse methods that cannot work with this policy, which need not be loaded, or with this E."""
    for method in methods:
        require(policy, method.needs_capabilities(), type(method).__name__)
        method.check_policy(policy, executed_steps)


def check_leftover(method: Method, policy: "Policy | PolicyInfo", executed_steps: int) -> None:
    if policy.chunk_size == 1:
        raise InputError(
            f"{type(method).__name__} compares chunks, and this {policy.family} policy gives one action at "
            "a time. Leave the method out, or use a policy that gives whole chunks."
        )
    if executed_steps >= policy.chunk_size:
        raise InputError(
            f"{type(method).__name__} needs a leftover, but executed_steps={executed_steps} runs all of "
            f"the policy's {policy.chunk_size} actions. Set executed_steps below {policy.chunk_size}."
        )


def is_alarm(name: str) -> bool:
    """Whether a trace of this name tells that a method has noticed a fault."""
    return name.endswith(("_alarm", "_open"))


def all_batchable(methods: Iterable[Method]) -> bool:
    """`batchable` is not inherited, since a subclass may change what its parent left alone."""
    return all(vars(type(method)).get("batchable", False) for method in methods)


def all_interleave(methods: Iterable[Method]) -> bool:
    return all(all_batchable([each]) or vars(type(each)).get("interleaves", False) for each in methods)


class Statistic(Method, ABC):
    """Watches the frozen policy through all the nominal episodes of a calibration, and changes nothing."""

    name: ClassVar[str]
    tasks: ClassVar[int | None] = 5
    """It watches the episodes of this many tasks, five or more. None means all."""

    def tick(self) -> None:
        """Call it every few seconds during a long `result`, so that a worker does not count as hung."""

    def on_outcome(self, success: bool) -> None:
        """Called at an episode's end. A recorded episode counts as a success."""

    @abstractmethod
    def result(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors to store, and figures in JSON's types to show the user."""
