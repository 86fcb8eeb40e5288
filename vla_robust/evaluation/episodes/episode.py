"""The loop of one episode under a fault. `batching` and `step_cache` speed it up from outside."""

from collections.abc import Callable, Generator

from vla_robust.control import Controller, Oracle, Replan
from vla_robust.control.history import History
from vla_robust.core.observation import Observation
from vla_robust.core.scene import NO_SHIFT
from vla_robust.envs.base import Env
from vla_robust.evaluation.episodes.adversary import attacked, biasing
from vla_robust.evaluation.episodes.recorder import Recorder
from vla_robust.evaluation.plan import Job
from vla_robust.evaluation.settings import EvaluationSettings
from vla_robust.faults import FaultRun
from vla_robust.records.row import Row


def play(
    env: Env,
    controller: Controller,
    job: Job,
    fault: FaultRun,
    settings: EvaluationSettings,
    tick: Callable[[], None] = lambda: None,
) -> Generator[Replan, None, Row]:
    """Returns the row, which is a function of the job and the seed, but for its timings.

    It yields each replan whose chunk the caller may supply from a batch. A caller that ignores them gets the
    plain episode. `fault` is from `job.start_fault`, and `tick` is called at every step.
    """
    task, initial_state = job.episode
    recorder, unattacked = Recorder(env, job, settings), History(controller.policy.history)
    observation = env.reset(task.name, initial_state, settings.seed, fault.shift(0))
    with controller:
        controller.reset(settings.seed, task.name, initial_state)
        for step in range(task.max_steps):
            tick()
            frames = fault.apply(observation.frames, step) if observation.frames else {}
            seen = Observation(observation.state, frames, observation.instruction)
            if controller.replans_next:
                clean_frames = observation.frames if job.fault.shift == NO_SHIFT else None
                oracle = Oracle(step == fault.onset, clean_frames)
                query = attacked(controller, fault, unattacked.complete(seen), step)
                if job.batchable and (replan := controller.prepare(query, oracle)):
                    yield replan
                with biasing(controller.policy, fault, step, env.spec.gripper):
                    action = controller.act(query, oracle)
                recorder.add_replan(controller, query)
            else:
                action = controller.act(seen)
            unattacked.record(seen)
            fault.record_action(action)
            render = controller.wants_frames or fault.wants_frames(step + 1)
            observation = env.step(action, render, fault.shift(step + 1))
            recorder.add_step(action)
            if env.success or env.ended:
                break
    return recorder.finish(fault.onset, seen.instruction, controller.executed_steps)
