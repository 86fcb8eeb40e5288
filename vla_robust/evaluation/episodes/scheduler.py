"""Runs many episodes side by side, so that one policy serves several simulators."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import count, groupby

from vla_robust.control import Controller
from vla_robust.control.hooks import all_interleave
from vla_robust.errors import SimulatorError
from vla_robust.evaluation.episodes.adversary import Attack
from vla_robust.evaluation.episodes.batching import Batcher, Known
from vla_robust.evaluation.episodes.episode import Episode, play
from vla_robust.evaluation.episodes.seat import Seat
from vla_robust.evaluation.episodes.simulators import Simulator, collect
from vla_robust.evaluation.plan import Job
from vla_robust.evaluation.settings import EvaluationSettings
from vla_robust.records.row import Row

BATCHES_AT_ONCE = 4
"""Episodes that still share their steps take one place in a batch, so it takes more to fill it."""


class EpisodeError(SimulatorError):
    """The simulator failed in the episode of the job with this `key`."""

    key: tuple[str | int, ...]


@dataclass(eq=False)
class _Lane:
    """A simulator with the episodes that run on it, by seat, and the jobs that are to follow."""

    simulator: Simulator
    running: dict[int, "_Running"] = field(default_factory=dict)
    backlog: deque[tuple[Job, Known]] = field(default_factory=deque)


@dataclass(eq=False)
class _Running:
    job: Job
    lane: _Lane
    seat: int
    controller: Controller
    episode: Episode
    known: Known


def bundle_jobs(jobs: Sequence[Job], most: int) -> Iterator[list[Job]]:
    """Up to `most` neighbours of one policy and initial state, which can share steps on one simulator."""
    for _, alike in groupby(jobs, lambda job: (job.labels[0], job.episode)):
        bundle = list(alike)
        yield from (bundle[start : start + most] for start in range(0, len(bundle), most))


class Scheduler:
    """For one `run`, with one policy. Who runs when changes no row.

    Args:
        batch: the size of every batch, which is 1 for a policy without the capability.
        coexists: the environment's, from its `EnvConfig`.
        most: a limit on the episodes that run at once, which leaves the rest to other workers.
    """

    def __init__(
        self,
        simulators: Sequence[Simulator],
        control: Callable[[Job], Controller],
        settings: EvaluationSettings,
        batch: int = 1,
        coexists: bool = False,
        most: float = math.inf,
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        self._simulators, self._control, self._settings, self._tick = simulators, control, settings, tick
        self._lanes = [_Lane(simulator) for simulator in simulators]
        first = simulators[0]
        _, saves = first.result(first.opened)
        # With two episodes, a simulator has one to step while the other waits for the policy.
        at_once = min(most, max(BATCHES_AT_ONCE * batch, 2 * len(simulators)))
        self._seats = math.ceil(at_once / len(simulators)) if saves or coexists else 1
        self._batch, self._wanted = batch, 2 * batch if first.remote else batch
        self._batcher: Batcher[_Running] = Batcher(batch)
        self._ready: deque[_Running] = deque()
        self._alone: _Running | None = None
        """An episode that has the policy to itself. The others wait until it ends."""
        self._failure: EpisodeError | None = None

    def run(self, bundles: Iterable[Sequence[Job]]) -> Iterator[tuple[Job, Row]]:
        """Each job with its row, as they finish. A bundle is taken only when a simulator has room for it.

        If a simulator fails, the episodes on the others finish before the `EpisodeError` is raised.
        """
        self._bundles: Iterator[Sequence[Job]] | None = iter(bundles)
        try:
            while True:
                if running := self._next_ready():
                    yield from self._advance(running)
                elif collect(self._simulators, wait=False) or self._start_one():
                    pass
                elif self._batch_is_due():
                    self._ready += self._batcher.sample()
                elif self._has_work():
                    collect(self._simulators, wait=True)
                else:
                    break
        finally:
            with ExitStack() as stack:
                for lane in self._lanes:
                    for each in lane.running.values():
                        stack.callback(each.episode.close)
        if self._failure:
            raise self._failure

    def _batch_is_due(self) -> bool:
        """A batch costs the same however full it is, so it fills until a simulator runs out of work."""
        if not self._batcher or (self._alone and not self._alone.job.batchable):
            return False
        starving = any(lane.running and not lane.simulator.busy for lane in self._lanes)
        return starving or len(self._batcher) >= self._batch

    def _has_work(self) -> bool:
        unstarted = self._bundles is not None or any(lane.backlog for lane in self._lanes)
        return any(lane.running for lane in self._lanes) or (unstarted and not self._failure)

    def _next_ready(self) -> _Running | None:
        if self._alone is None:
            return self._ready.popleft() if self._ready else None
        if self._alone not in self._ready:
            return None
        self._ready.remove(self._alone)
        return self._alone

    def _advance(self, running: _Running) -> Iterator[tuple[Job, Row]]:
        try:
            request = next(running.episode)
        except StopIteration as end:
            self._end(running)
            yield running.job, end.value
        except SimulatorError as error:
            self._end(running)
            if not self._failure:
                self._failure = EpisodeError(str(error))
                self._failure.key, self._failure.__cause__ = running.job.key, error
        else:
            if isinstance(request, Future):
                request.add_done_callback(lambda _: self._ready.append(running))
            elif isinstance(request, Attack):
                self._batcher.attack(running, request)
            else:
                self._ready += self._batcher.ask(running, running.controller, request, running.known)

    def _end(self, running: _Running) -> None:
        del running.lane.running[running.seat]
        self._alone = None

    def _start_one(self) -> bool:
        """On a simulator that would be idle, unless the policy has enough waiting for it."""
        if self._alone or self._failure or len(self._batcher) >= self._wanted:
            return False
        for lane in self._lanes:
            if not lane.simulator.busy and len(lane.running) < self._seats and self._refill(lane):
                # A saved state holds only among episodes of one task.
                task = lane.backlog[0][0].episode.task
                if all(each.job.episode.task == task for each in lane.running.values()):
                    self._start(lane, *lane.backlog.popleft())
                    return True
        return False

    def _refill(self, lane: _Lane) -> bool:
        if not lane.backlog and self._bundles is not None:
            known: Known = {}
            lane.backlog += ((job, known) for job in next(self._bundles, ()))
            if not lane.backlog:
                self._bundles = None
        if not (lane.backlog or lane.running):  # Repeating another's shared steps is better than idling.
            longest = max((other.backlog for other in self._lanes), key=len)
            lane.backlog.extendleft([longest.pop() for _ in range(math.ceil(len(longest) / 2))])
        return bool(lane.backlog)

    def _start(self, lane: _Lane, job: Job, known: Known) -> None:
        # Each change in the hooks on a compiled policy would compile it again.
        interleaves = job.batchable or (all_interleave(job.stack) and not self._settings.compile)
        # A method holds the state of one episode.
        own = replace(job, stack=deepcopy(job.stack)) if interleaves and self._wanted > 1 else job
        controller, seat = self._control(own), next(each for each in count() if each not in lane.running)
        episode = play(Seat(lane.simulator, seat), controller, own, self._settings, self._tick)
        running = lane.running[seat] = _Running(job, lane, seat, controller, episode, known)
        self._ready.append(running)
        if not (interleaves and "batching" in controller.policy.capabilities):
            self._alone = running
