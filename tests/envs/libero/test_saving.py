import gc

import numpy as np
import pytest

from tests.envs.libero.rollouts import assert_same, wander
from vla_robust.envs.libero.config import LiberoConfig


def assert_comes_back(env, steps):
    """Another episode, with other places for the fixtures and a closed gripper, comes in between."""
    task, actions = env.spec.tasks[0].name, wander(2 * steps)
    actions[steps, 3:6] = 0  # The controller then keeps the orientation that it last aimed for.

    def finish():
        for action in actions[steps:-1]:
            env.step(action, False)
        observation, stage = env.step(actions[-1]), env._running.stage
        physics = [stage.data.qpos.copy(), stage.data.qvel.copy()]
        return [*observation.frames.values(), observation.state, *physics, *env.probe.read().values()]

    env.reset(task, 0, 0)
    for action in actions[:steps]:
        env.step(action, False)
    saved, expected = env.save(), finish()
    env.reset(task, 1, 5)
    env.step(np.abs(actions[0]), False)
    for _ in range(2):
        env.restore(saved)
        for got, wanted in zip(finish(), expected, strict=True):
            np.testing.assert_array_equal(got, wanted)


def test_a_restored_episode_goes_on_bit_for_bit(libero):
    assert_comes_back(libero, 4)


def test_dropping_another_tasks_saved_state_spoils_no_frame(libero, task):
    libero.reset(libero.spec.tasks[1].name, 0, 0)
    saved = libero.save()
    before = libero.reset(task, 0, 0)
    del saved
    gc.collect()
    assert_same(libero.reset(task, 0, 0), before)


@pytest.mark.slow
@pytest.mark.parametrize(("suite", "index"), [("libero_10", 2), ("libero_goal", 0)])
def test_scenes_with_a_stove_or_drawers_are_restored_too(suite, index):
    with LiberoConfig(suite=suite, tasks=[index]).build() as env:
        assert_comes_back(env, 20)
