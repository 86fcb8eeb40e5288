"""Calibrates on the frozen policy's clean rollouts."""

from collections.abc import Callable

from vla_robust.control import Calibration, Calibrator
from vla_robust.envs.base import Env
from vla_robust.evaluation.episode import simulating
from vla_robust.seeding import keyed_seed


def calibrate_in(
    env: Env, calibrator: Calibrator, episodes: int, seed: int, tick: Callable[[], None] = lambda: None
) -> Calibration:
    """Each rollout starts from a placement of its own. Evaluations use numbered states, so none is shared."""
    tasks = env.spec.tasks
    for rank, repeat in calibrator.schedule(len(tasks), episodes):
        task, key = tasks[rank], ("calibration", seed, repeat)
        with simulating():
            observation = env.reset(task.name, None, keyed_seed(*key) % 2**31)
        with calibrator:
            calibrator.reset(*key, task.name)
            for _ in range(task.max_steps):
                tick()
                action = calibrator.act(observation)
                with simulating():
                    observation = env.step(action, calibrator.wants_frames)
                    if env.success:
                        break
    return calibrator.finish(env.spec.fps)
