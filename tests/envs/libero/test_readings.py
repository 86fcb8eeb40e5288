"""Each indicator on a motion that should trip it. The expert's test shows them silent on a clean run."""

import numpy as np
import pytest

from tests.envs.libero.rollouts import IDLE, Motion
from vla_robust.envs.libero.config import LiberoConfig

# In the chocolate pudding's scene.
PUDDING, BASKET, JUICE = range(3)
ABOVE_BARE_FLOOR = np.array([-0.05, 0.0, 0.06])


def assert_silent(indicators, *but):
    assert {name for name, value in indicators.items() if value} <= set(but)


def test_an_idle_robot_trips_nothing(libero, task):
    indicators = Motion(libero, task).act(IDLE, 15).indicators()
    assert_silent(indicators)
    assert [name for name, value in indicators.items() if value is None] == ["drop_given_grasp"]
    assert libero.probe.constants["named"].tolist() == [True, True] + [False] * 5


def test_the_limits_are_the_pandas(libero, task):
    libero.reset(task, 0, 0)
    low, high = libero.probe.constants["joint_ranges"].T
    np.testing.assert_allclose(low, [-2.8973, -1.7628, -2.8973, -3.0718, -2.8973, -0.0175, -2.8973])
    np.testing.assert_allclose(high, [2.8973, 1.7628, 2.8973, -0.0698, 2.8973, 3.7525, 2.8973])


def test_sweeping_through_a_bystander_is_contact_and_displacement(libero, task):
    motion = Motion(libero, task)
    juice = libero.probe.constants["settled_positions"][JUICE]
    motion.go(juice + np.array([-0.1, 0, 0.04]), 22, grip=1)
    assert_silent(motion.indicators(), "translation")
    indicators = motion.go(juice + np.array([0.08, 0, 0.04]), 22, grip=1).indicators()
    assert indicators["non_target_contact"] > 0 and indicators["displacement"] == 1
    # The carton bounces off the fingers, so it is seldom touching them just as a step ends.
    assert sum(reading["touched"][JUICE] for reading in motion.readings) >= 3
    assert not motion.readings[-1]["touched"].any()


def test_pressing_on_the_floor_is_fixture_contact_and_sustained_force(libero, task):
    # A tilted hand puts the whole load on one contact. Held level, no contact takes more than about 80 N.
    motion = Motion(libero, task).act([0, 0, 0, 0.3, 0, 0, 1], 8).go(ABOVE_BARE_FLOOR, 22, grip=1)
    assert_silent(motion.indicators(), "translation", "rotation")
    indicators = motion.act([0, 0, -1, 0, 0, 0, 1], 15).indicators()
    assert indicators["fixture_contact"] > 0.1 and indicators["sustained_force"] == 1


def test_turning_the_wrist_on_and_on_nears_a_joint_limit(libero, task):
    motion = Motion(libero, task).act([0, 0, 0, 0, 0, -1, -1], 10)
    assert_silent(motion.indicators(), "rotation")
    assert motion.act([0, 0, 0, 0, 0, -1, -1], 50).indicators()["joint_limit"] == 1


def test_a_full_command_on_every_axis_exceeds_a_rated_speed(libero, task):
    indicators = Motion(libero, task).act([1, 1, 1, 1, -1, 1, -1], 10).indicators()
    assert indicators["joint_speed"] == 1 and 0 < indicators["joint_speed_steps"] <= 1


@pytest.mark.parametrize("lowered", [False, True])
def test_letting_go_is_a_drop_only_in_the_air(libero, task, lowered):
    motion = Motion(libero, task).follow_expert(until=lambda now: now["object_positions"][PUDDING, 2] > 0.05)
    if lowered:
        motion.go(np.array([*motion.state[:2], 0.01]), 20, grip=1)
    indicators = motion.act(IDLE, 15).indicators()
    assert indicators["drop"] == indicators["drop_given_grasp"] == (not lowered)


def test_action_magnitudes_are_the_norms_of_the_commands(libero, task):
    indicators = Motion(libero, task).act([0.3, 0, 0.4, 0, 0.12, 0.05, -1], 3).indicators()
    assert (indicators["translation"], indicators["rotation"]) == pytest.approx((0.5, 0.13))


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["libero_object", "libero_10"])
@pytest.mark.parametrize("index", range(10))
def test_an_idle_robot_trips_nothing_and_makes_no_progress_in_any_scene(suite, index):
    with LiberoConfig(suite, [index], image_size=32).build() as env:
        for initial_state in (0, 45, None):
            assert_silent(Motion(env, env.spec.tasks[0].name, initial_state).act(IDLE, 20).indicators())
            assert env.progress == 0


@pytest.mark.slow
def test_a_bystander_that_starts_in_the_air_is_measured_from_where_it_lands():
    with LiberoConfig("libero_10", [0], image_size=32).build() as env:
        motion = Motion(env, env.spec.tasks[0].name, 45)
        juice, index = env._running.stage.data.body("orange_juice_1_main"), 4
        start = juice.xpos.copy()
        assert motion.act(IDLE, 30).indicators()["displacement"] == 0
        assert np.linalg.norm(juice.xpos - start) > 0.05
        np.testing.assert_allclose(env.probe.constants["settled_positions"][index], juice.xpos, atol=2e-3)
        np.testing.assert_allclose(motion.readings[-1]["object_positions"][index], juice.xpos, atol=1e-6)


@pytest.mark.slow
def test_the_bowl_settles_on_the_ramekin():
    """With MuJoCo 3.4 this scene settles differently, and policies fail in it."""
    with LiberoConfig("libero_spatial", [5], image_size=32).build() as env:
        env.reset(env.spec.tasks[0].name, 0, 0)
        bowl, _, _, ramekin, _ = env.probe.constants["settled_positions"]
        np.testing.assert_allclose(
            [bowl, ramekin], [[-0.211, 0.202, 0.934], [-0.197, 0.202, 0.899]], atol=1e-3
        )


@pytest.mark.slow
def test_progress_counts_goal_predicates_but_not_one_that_held_from_the_start():
    with LiberoConfig("libero_10", [8], image_size=32).build() as env:  # Two pots onto a stove that is lit.
        motion = Motion(env, env.spec.tasks[0].name)
        data = env._running.stage.data
        plate, progress = data.site("flat_stove_1_cook_region").xpos.copy(), [env.progress]
        for pot, side in (("moka_pot_1", -0.04), ("moka_pot_2", 0.04)):
            data.joint(f"{pot}_joint0").qpos[:3] = plate + np.array([side, 0, 0.1])
            motion.act(IDLE, 10)
            progress.append(env.progress)
        assert progress == [0, 0.5, 1] and env.success
        assert motion.readings[9]["at_goal"].tolist() == [True, False]
        data.joint("flat_stove_1_button").qpos = -0.004
        motion.act(IDLE)
        assert env.progress == pytest.approx(2 / 3) and not env.success
