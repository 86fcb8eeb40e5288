"""Runs Controllers over one recorded episode, so that they share its frames and the policy's calls."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace

import numpy as np

from vla_robust.control import Controller, Method, Oracle, Replan
from vla_robust.control.controller import LATENCY
from vla_robust.control.hooks import all_batchable
from vla_robust.core.observation import Observation
from vla_robust.data.replay import Reel, replay
from vla_robust.evaluation.episodes.adversary import Attack, biasing
from vla_robust.evaluation.episodes.batching import Batcher, Known
from vla_robust.faults import Fault, FaultRun
from vla_robust.policies import Policy

_CHUNK_HOOKS = ("on_encoding", "on_replan", "on_plan", "on_action", "on_hold")
Play = Generator[list[tuple[Controller, Replan]], None, None]


def shares_policy(policy: Policy, methods: Sequence[Method], fault: Fault) -> bool:
    """Whether its chunks are the unchanged policy's answers to one observation each."""
    return all_batchable(methods) and not fault.needs_policy and not policy.stateful


def steps_needed(
    policy: Policy, methods: Sequence[Method], measured: Collection[int], replans: range
) -> tuple[Collection[int], Collection[int]]:
    """The replans at which the Controller must get frames, and those at which it must ask the policy.

    Anything that remembers has to see every replan, or a gate, an ensemble or an adapter would be measured
    in a state that it never has on a robot. A method that handles only frames needs no chunks in between.
    """
    hooks = [
        getattr(type(each), hook) is not getattr(Method, hook) for each in methods for hook in _CHUNK_HOOKS
    ]
    if any(hooks) or not all_batchable(methods) or policy.stateful:
        return replans, replans
    return replans if methods or policy.reads_freshness else measured, measured


@dataclass(eq=False)
class Take:
    """One stack of methods under one fault. The dicts are by step."""

    controller: Controller
    key: tuple[int | str, ...]
    measured: Collection[int]
    replans: range
    actions: dict[int, np.ndarray] = field(default_factory=dict)
    """E × A, in the robot's units."""
    traces: dict[int, dict[str, float]] = field(default_factory=dict)
    held: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        controller, self.measured = self.controller, frozenset(self.measured)
        self.watched, self.asked = steps_needed(
            controller.policy, controller.methods, self.measured, self.replans
        )


def play(
    reel: Reel, fault: FaultRun, takes: Sequence[Take], gripper: bool, threads: Executor | None = None
) -> Play:
    """The `takes` go in step, on the same faulty frames. It yields the replans whose chunks may be supplied.

    A caller that ignores them gets the plain replay. `gripper` says whether the last action is one.
    """
    first = takes[0].controller
    steps, policy = sorted({step for take in takes for step in take.watched}), first.policy
    oracles = any(method.needs_oracle() for take in takes for method in take.controller.methods)
    observations = replay(reel, fault, steps, policy.history)
    with ExitStack() as running:
        for take in takes:
            running.enter_context(take.controller).reset(*take.key)
        for step, seen in zip(steps, _ahead(observations, threads) if threads else observations, strict=True):
            oracle = Oracle(step == fault.onset, reel.frames(step) if oracles else None)
            seen = Attack(first, fault, seen, step).shown() if fault.attacks(step) else seen
            due = [take for take in takes if step in take.watched]
            replans = {take: _prepare(take, reel, step, seen, oracle) for take in due}
            yield [(take.controller, each) for take, each in replans.items() if each and step in take.asked]
            blind = replace(
                seen, frames={}
            )  # The replans have their frames, and `act` would copy them again.
            for take in due:
                controller = take.controller
                if step in take.asked:
                    with biasing(policy, fault, step, gripper):
                        actions = [controller.act(blind) for _ in range(first.executed_steps)]
                    take.actions[step] = np.array(actions, float)
                take.traces[step] = {k: v for k, v in controller.trace.items() if k != LATENCY}
                take.held.update([step] if controller.holding else [])


def _prepare(take: Take, reel: Reel, step: int, seen: Observation, oracle: Oracle) -> Replan | None:
    controller, index = take.controller, step // take.controller.executed_steps
    if step - controller.executed_steps not in take.actions:
        controller.skip_to(index)
    was_holding = controller.holding
    replan = controller.prepare(seen, oracle)
    if controller.holding and not was_holding:  # The arm stops where the recorded one then was.
        controller.sent = reel.episode.actions[max(step - 1, 0)].copy()
    return replan


def _ahead[T](items: Iterator[T], threads: Executor) -> Iterator[T]:
    """Each item is made while the one before it is in use."""
    coming = threads.submit(next, items, None)
    while (item := coming.result()) is not None:
        coming = threads.submit(next, items, None)
        yield item


def run_together(plays: Sequence[Play], batch: int, tick: Callable[[], None]) -> None:
    """Run them all to their ends. Equal replans are answered once, and the others `batch` at a time."""
    batcher, ready = Batcher[Play](batch), deque(plays)
    known: Known = {}
    unanswered: Counter[Play] = Counter()
    with ExitStack() as stack:
        for each in plays:
            stack.enter_context(closing(each))
        while ready or len(batcher):
            if len(batcher) >= batch or not ready:
                for answered in batcher.sample():
                    unanswered[answered] -= 1
                    ready.extend([] if unanswered[answered] else [answered])
                continue
            running = ready.popleft()
            for replans in running:
                tick()
                for controller, replan in replans:
                    if not batcher.ask(running, controller, replan, known):
                        unanswered[running] += 1
                if unanswered[running]:
                    break
