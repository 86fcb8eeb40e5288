import numpy as np
import pytest
from gym_pusht.envs import PushTEnv

from vla_robust.envs.pusht.expert import next_target


def steps_to_succeed(seed, noise=0.0, start=None):
    env, rng = PushTEnv(), np.random.default_rng(seed)
    _, truth = env.reset(seed=seed, options={"reset_to_state": start})
    for step in range(300):
        action = next_target(truth["pos_agent"], truth["vel_agent"], truth["block_pose"])
        assert env.action_space.contains(action)
        *_, truth = env.step(action + rng.normal(0, noise, 2))
        if truth["is_success"]:
            return step + 1
    return np.inf


@pytest.mark.parametrize("noise", [0, 2])
def test_it_meets_the_simulators_own_rule_in_half_the_time_allowed(noise):
    steps = [steps_to_succeed(seed, noise) for seed in range(10)]
    assert max(steps) <= 300
    assert np.median(steps) < 150


@pytest.mark.parametrize(
    "start", [(256, 50, 400, 400, 0.0), (50, 50, 100, 400, np.pi), (50, 50, 224, 243, 3.927)]
)
def test_it_recovers_a_block_from_a_wall_or_from_half_a_turn(start):
    assert steps_to_succeed(0, start=start) <= 300
