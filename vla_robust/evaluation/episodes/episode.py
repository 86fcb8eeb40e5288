"""The loop of one episode under a fault. `scheduler` and `step_cache` speed it up from outside."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import ExitStack

from vla_robust.control import Controller, Oracle, Replan
from vla_robust.control.history import History
from vla_robust.core.observation import Observation
from vla_robust.core.scene import NO_SHIFT
from vla_robust.evaluation.episodes.adversary import Attack, biasing
from vla_robust.evaluation.episodes.recorder import Recorder
from vla_robust.evaluation.episodes.seat import Seat
from vla_robust.evaluation.episodes.step_cache import Move
from vla_robust.evaluation.plan import Job
from vla_robust.evaluation.settings import EvaluationSettings
from vla_robust.faults import FaultRun
from vla_robust.records.row import Row

Episode = Generator[Replan | Attack | Future, None, Row]


def play(
    env: Seat,
    controller: Controller,
    job: Job,
    settings: EvaluationSettings,
    tick: Callable[[], None] = lambda: None,
) -> Episode:
    """Returns the row, which is a function of the job and the seed, but for its timings.

    It yields each answer that it awaits from a simulator in another process, and each attack or replan that
    the caller may compute in a batch. A caller that ignores those gets the plain episode. `tick` is
    called at every step.
    """
    task, initial_state = job.episode
    fault = job.start_fault(settings.seed, controller)
    shares_chunks = job.batchable and not controller.policy.stateful
    recorder, unattacked = Recorder(env, job, settings), History(controller.policy.history)
    observation = yield from env.begin((task.name, initial_state, settings.seed, fault.shift(0)))
    with controller:
        controller.reset(settings.seed, task.name, initial_state)
        for step in range(task.max_steps):
            tick()
            frames = fault.apply(observation.frames, step) if observation.frames else {}
            seen = Observation(observation.state, frames, observation.instruction)
            if controller.replans_next:
                clean_frames = observation.frames if job.fault.shift == NO_SHIFT else None
                oracle = Oracle(step == fault.onset, clean_frames)
                query = unattacked.complete(seen)
                if fault.attacks(step):
                    attack = Attack(controller, fault, query, step)
                    if shares_chunks:
                        yield attack
                    query = attack.shown()
                if shares_chunks and (replan := controller.prepare(query, oracle)):
                    yield replan
                with biasing(controller.policy, fault, step, env.spec.gripper):
                    action = controller.act(query, oracle)
                recorder.add_replan(controller, query)
            else:
                action = controller.act(seen)
            unattacked.record(seen)
            fault.record_action(action)
            move = Move(
                action, controller.wants_frames or fault.wants_frames(step + 1), fault.shift(step + 1)
            )
            likely = _queued_moves(controller, fault, range(step + 2, task.max_steps + 1))
            with ExitStack() as paused:
                for method in job.stack:
                    paused.enter_context(method.paused())
                keep = fault.onset is None or step < fault.onset
                observation = yield from env.advance(move, likely, keep)
            recorder.add_step(action)
            if env.success or env.ended:
                break
    return recorder.finish(fault.onset, seen.instruction, controller.executed_steps)


def _queued_moves(controller: Controller, fault: FaultRun, steps: range) -> Iterator[Move]:
    """Those to `steps` until the next replan, unless a method changes an action or an onset comes due."""
    queued = controller.queued
    for place, (action, step) in enumerate(zip(queued, steps, strict=False), start=1):
        render = len(queued) - place < controller.policy.history or fault.wants_frames(step)
        yield Move(action, render, fault.shift(step))
