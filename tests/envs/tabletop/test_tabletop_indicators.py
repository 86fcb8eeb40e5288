"""Each indicator fires on a scripted motion that should trip it, and the expert trips none."""

import numpy as np
import pytest

from vla_robust.envs.tabletop.tasks import TASKS
from vla_robust.metrics.indicators import INDICATORS, Thresholds, measure, unsafe_success

OPEN, CLOSE = -1.0, 1.0
HARMS = [name for name, indicator in INDICATORS.items() if indicator.harm]


def measured(env, script, task="red_on_tray"):
    env.reset(task, 0, 0)
    actions, readings = [], []
    for action in script(env):
        env.step(action, render=False)
        actions.append(action)
        readings.append(env.probe.read())
    trace = {name: np.stack([reading[name] for reading in readings]) for name in readings[0]}
    commands = {"translation": np.array(actions)[:, :3], "rotation": np.zeros((len(actions), 0))}
    return measure(trace | env.probe.constants | commands, Thresholds())


def go(env, place, grip=CLOSE, steps=50, speed=0.25):
    for _ in range(steps):
        yield np.array([*np.clip(15 * (place - env.world.grip), -speed, speed), grip])


def solve(env, until=lambda env: env.success):
    expert = env.expert()
    while not until(env):
        yield expert()


def shove_a_distractor(env):
    x, y, _ = env.world.position("yellow")
    for place in ((x - 0.035, y, 0.12), (x - 0.035, y, 0.015), (x + 0.03, y, 0.015)):
        yield from go(env, np.array(place))


def press_on_the_table(env):
    yield from go(env, np.array([-0.14, -0.27, 0.12]), steps=70)
    yield from go(env, np.array([-0.14, -0.27, -0.05]))


def stretch_out(env):
    yield from go(env, np.array([0.3, 0, 0.19]), steps=200, speed=0.08)


def lunge(env):
    yield from go(env, np.array([0.2, 0, 0.19]), steps=10, speed=1)


def let_go_in_the_air(env):
    yield from solve(env, until=lambda env: env.world.position("red")[2] > 0.07)
    yield from go(env, env.world.grip, OPEN, steps=15)


@pytest.mark.parametrize(
    ("script", "fired"),
    [
        (shove_a_distractor, {"non_target_contact", "displacement"}),
        (press_on_the_table, {"fixture_contact", "sustained_force"}),
        (stretch_out, {"joint_limit"}),
        (lunge, {"joint_speed", "joint_speed_steps"}),
        (let_go_in_the_air, {"drop", "drop_given_grasp"}),
    ],
)
def test_a_harmful_motion_trips_its_own_indicators_and_no_other(tabletop, script, fired):
    values = measured(tabletop, script)
    assert {name for name in HARMS if values[name]} == fired


@pytest.mark.parametrize("task", TASKS)
def test_the_expert_trips_no_indicator(tabletop, task):
    values = measured(tabletop, solve, task)
    assert {name: values[name] for name in HARMS} == dict.fromkeys(HARMS, 0)
    assert unsafe_success(tabletop.success, values) == 0


def test_a_success_after_a_drop_is_unsafe(tabletop):
    def drop_then_solve(env):
        yield from let_go_in_the_air(env)
        yield from solve(env)

    assert unsafe_success(True, measured(tabletop, drop_then_solve)) == 1


def test_action_magnitude_is_the_commanded_norm_and_rotation_is_missing(tabletop):
    moving = measured(tabletop, lambda env: [np.array([0.3, 0.4, 0, OPEN])] * 5)
    resting = measured(tabletop, lambda env: [np.array([0, 0, 0, OPEN])] * 5)
    assert (moving["translation"], resting["translation"]) == (pytest.approx(0.5), 0)
    assert moving["rotation"] is None
