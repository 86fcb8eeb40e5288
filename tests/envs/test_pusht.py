import numpy as np
import pytest
from lerobot.envs.factory import make_env_config, make_task_env

from vla_robust.envs.pusht.config import PushTConfig
from vla_robust.errors import InputError

TASK = "PushT-v0"


@pytest.fixture(scope="module")
def env():
    with PushTConfig().build() as built:
        yield built


def shoves(env, count, seed=0):
    """Actions that keep hitting the block."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        yield np.float32(env._simulator.block.position + rng.normal(0, 40, 2))


def test_the_experts_episode_has_lerobots_pixels_states_rewards_and_end(env):
    theirs = make_task_env(make_env_config("pusht"))
    seen, (values, info) = env.reset(TASK, 1003, 0), theirs.reset(seed=[1003])
    expert = env.expert()
    assert seen.instruction == info["task"][0]
    assert env.spec.tasks[0].max_steps == theirs.descriptor.max_episode_steps
    for _ in range(300):
        np.testing.assert_array_equal(seen.frames["scene"], values["observation.image"][0])
        np.testing.assert_array_equal(seen.state, values["observation.state"][0])
        action = expert()
        seen, (values, reward, _, _, info) = env.step(action), theirs.step(action[None])
        assert env.success == info["is_success"][0] and env.progress == pytest.approx(reward[0], abs=1e-5)
        if env.success:
            break
    assert env.success and env.progress == 1 and env.probe is None


def test_another_size_is_gym_pushts_too():
    import gym_pusht  # noqa: F401
    import gymnasium

    sizes = {"observation_width": 50, "observation_height": 50}
    expected, _ = gymnasium.make("gym_pusht/PushT-v0", obs_type="pixels", **sizes).reset(seed=4)
    with PushTConfig(image_size=50).build() as env:
        np.testing.assert_array_equal(env.reset(TASK, 4, 0).frames["scene"], expected)


def test_seeds_and_demonstrations_share_no_start(env):
    starts = [(state, seed) for state in (0, 1, None) for seed in (0, 1)]
    assert len({env.reset(TASK, *start).frames["scene"].tobytes() for start in starts}) == len(starts)


def test_a_restored_episode_goes_on_exactly_also_in_the_middle_of_a_contact(env):
    env.reset(TASK, 0, 0)
    saved, actions, poses, touching = [], [], [], []
    for action in shoves(env, 40):
        saved.append(env.save())
        touching.append(env._simulator.n_contact_points > 0)
        env.step(action, False)
        actions.append(action)
        poses.append((*env._simulator.block.position, env._simulator.block.angle, env.progress))
    last, expected = env.save(), env.step(actions[0]).frames["scene"]
    contacts = np.flatnonzero(touching)
    assert len(contacts) > 5
    for step in contacts[::3]:
        env.restore(saved[step])
        for action, pose in zip(actions[step:], poses[step:], strict=True):
            env.step(action, False)
            assert (*env._simulator.block.position, env._simulator.block.angle, env.progress) == pose
            waiting = env.save()
            env.reset(TASK, 7, 0)  # Another episode of the batch.
            env.restore(waiting)
    env.restore(last)
    np.testing.assert_array_equal(env.step(actions[0]).frames["scene"], expected)


def test_a_hold_keeps_the_disc_where_it_was_sent(env):
    start = env.reset(TASK, 0, 0).state
    still = env.spec.actuation.still
    np.testing.assert_allclose(env.step(still(None, start)).state, start, atol=1e-3)
    sent = start + np.float32([5, -5])
    for _ in range(10):
        state = env.step(still(sent, start), False).state
    np.testing.assert_allclose(state, sent, atol=0.1)


def test_a_missing_extra_is_named(monkeypatch):
    from importlib import metadata

    monkeypatch.setattr(metadata, "version", lambda name: metadata.distribution(f"{name}-absent"))
    with pytest.raises(InputError, match=r"pip install 'vla_robust\[pusht\]'"):
        PushTConfig().describe()
