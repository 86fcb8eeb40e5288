"""The frozen policy's clean rollouts, and calibrating on them."""

from collections.abc import Callable

from vla_robust.control import Calibration, Calibrator, Controller
from vla_robust.core.seeding import keyed_seed
from vla_robust.envs.base import Env, Task
from vla_robust.evaluation.episodes.step_cache import simulating


def nominal_episode(
    env: Env, controller: Controller, task: Task, key: tuple[int | str, ...], tick: Callable[[], None]
) -> bool:
    """Whether it succeeds. Its placement is its own: evaluations use numbered states, so none is shared."""
    with simulating():
        observation = env.reset(task.name, None, keyed_seed(*key) % 2**31)
    with controller:
        controller.reset(*key, task.name)
        for _ in range(task.max_steps):
            tick()
            action = controller.act(observation)
            with simulating():
                observation = env.step(action, controller.wants_frames)
                if env.success or env.ended:
                    return bool(env.success)
    return False


def calibrate_in(
    env: Env, calibrator: Calibrator, episodes: int, seed: int, tick: Callable[[], None] = lambda: None
) -> Calibration:
    tasks = env.spec.tasks
    for rank, repeat in calibrator.schedule(len(tasks), episodes):
        calibrator.conclude(
            nominal_episode(env, calibrator, tasks[rank], ("calibration", seed, repeat), tick)
        )
    return calibrator.finish(env.spec.fps)
