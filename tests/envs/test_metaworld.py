import numpy as np
import pytest
from lerobot.envs.factory import make_env_config, make_task_env

from vla_robust.envs.metaworld.config import MetaWorldConfig
from vla_robust.errors import InputError

TASK = "pick-place-v3"


@pytest.fixture(scope="module")
def env():
    with MetaWorldConfig([TASK], ["corner2", "gripperPOV"]).build() as built:
        yield built


def played(env, limit=500):
    expert = env.expert()
    for _ in range(limit):
        action = expert()
        yield action, env.step(action, False)
        if env.success:
            return


def test_the_experts_episode_has_lerobots_pixels_states_and_end(env):
    first = env.reset(TASK, 1003, 0)
    steps, held = [], False
    for step in played(env):
        steps.append(step)
        held |= env.probe.read()["held"].any()
    assert env.success and env.progress == 1 and held
    assert env.spec.cameras == {"scene": "observation.image", "wrist": "observation.images.gripperPOV"}
    assert not np.array_equal(first.frames["scene"], first.frames["wrist"])

    theirs = make_task_env(make_env_config("metaworld", task=TASK))
    values, info = theirs.reset(seed=[1003])
    np.testing.assert_array_equal(first.frames["scene"], values["observation.image"][0])
    assert first.instruction == info["task"][0]
    assert env.spec.state_names == theirs.config.state_names and env.spec.fps == theirs.config.fps
    theirs._envs[0]._env.render = lambda: values["observation.image"][0]  # The rest would take long.
    for number, (action, seen) in enumerate(steps, start=1):
        later, _, _, _, info = theirs.step(action[None])
        np.testing.assert_array_equal(seen.state, later["observation.state"][0])
        assert info["is_success"][0] == (number == len(steps))
    theirs.close()


def test_a_restored_episode_goes_on_exactly_after_another(env):
    env.reset(TASK, 0, 0)
    list(played(env, 35))
    saved, hashed = env.save(), env.probe.state_hash
    steps = list(played(env, 10))
    expected = env.step(steps[0][0]), env.progress
    env.reset(TASK, 1, 0)
    assert env.probe.state_hash != hashed
    env.restore(saved)
    for action, seen in steps:
        np.testing.assert_array_equal(env.step(action, False).state, seen.state)
    np.testing.assert_array_equal(env.step(steps[0][0]).frames["scene"], expected[0].frames["scene"])
    assert (env.progress, env.probe.state_hash) == (expected[1], hashed)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["basketball-v3", "door-open-v3", "stick-pull-v3", "button-press-v3"])
def test_an_episode_does_not_depend_on_the_one_before(task):
    def episode(state):
        frame = env.reset(task, state, 0).frames["scene"]
        return frame.tobytes(), [(seen.state.tobytes(), env.progress) for _, seen in played(env)]

    with MetaWorldConfig([task], image_size=64).build() as env:
        first, other, again = map(episode, (0, 1, 0))
        assert first == again != other and len(env.probe.read()["touched"]) > 0


def test_tasks_go_by_their_names_lerobots_and_its_groups():
    tasks = MetaWorldConfig(["metaworld-reach-v3", "very_hard"]).describe().tasks
    assert tasks[0].name == "reach-v3" and len(tasks) == 6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": ["reach-v2"]}, "Did you mean 'reach-v3'"),
        ({"tasks": ["easy", "reach-v3"]}, "each only once"),
        ({"cameras": ["front"]}, "Unknown Meta-World camera"),
        ({"max_steps": 501}, "env.max_steps"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        MetaWorldConfig(**settings).describe()


def test_it_ends_where_meta_world_refuses_to_go_on():
    """A demonstration's extra steps would otherwise run into that error."""
    with MetaWorldConfig(["reach-v3"], image_size=16).build() as env:
        env.reset("reach-v3", 0, 0)
        env._simulator.curr_path_length = 498
        ended = [env.step(np.zeros(4), render=False) and env.ended for _ in range(2)]
    assert ended == [False, True]
