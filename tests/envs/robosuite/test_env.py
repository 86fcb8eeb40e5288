"""robosuite's own `make`, `reset` and `step` are the oracle."""

import gc

import numpy as np
import pytest

from tests.envs.libero.rollouts import IDLE, Motion, assert_same, wander
from vla_robust.core.observation import SCENE, WRIST
from vla_robust.core.scene import SceneShift
from vla_robust.envs.robosuite.config import RobosuiteConfig
from vla_robust.envs.robosuite.robots import OTHER_SIGN, ROBOTS
from vla_robust.envs.robosuite.tasks import TASKS

CAMERAS = {SCENE: "agentview", WRIST: "robot0_eye_in_hand"}
PARTS = ["eef_pos", "eef_quat", "gripper_qpos", "gripper_qvel", "joint_pos_sin", "joint_vel"]
RENDER_EVERY = 15


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def lift():
    with RobosuiteConfig(["Lift"], coarse=True).build() as env:
        yield env


def robosuite_episode(task, robot, seed, actions):
    """Each step's observations and success, and the last positions. Most renders are left out."""
    import robosuite

    scene = robosuite.make(
        TASKS[task].scene,
        robots=robot,
        controller_configs=robosuite.load_controller_config(default_controller="OSC_POSE"),
        camera_names=[*CAMERAS.values()],
        camera_heights=84,
        camera_widths=84,
    )
    np.random.seed(seed)  # noqa: NPY002
    steps, render = [(scene.reset(), False)], scene.sim.render
    for number, action in enumerate(actions, 1):
        scene.sim.render = (lambda **_: np.zeros((1, 1, 3))) if number % RENDER_EVERY else render
        steps.append((scene.step(action)[0], scene._check_success()))
    positions = scene.sim.data.qpos.copy()
    scene.close()
    gc.collect()
    return steps, positions


@pytest.mark.parametrize(
    ("task", "robot"),
    [("Lift", "Panda"), slow("Can", "Panda"), slow("Square", "Panda"), slow("Stack", "UR5e")],
)
def test_an_episode_after_another_equals_robosuites_bit_for_bit(task, robot):
    with RobosuiteConfig([task], robot, state=PARTS).build() as env:
        env.reset(task, None, 1)
        for action in np.abs(wander(6)):
            env.step(action, False)
        ours, expert, actions = [(env.reset(task, 7, 0), env.success)], env.expert(), []
        while not env.success and len(actions) < 200:
            actions.append(expert())
            ours.append((env.step(actions[-1], len(actions) % RENDER_EVERY == 0), env.success))
        positions = env._running.stage.data.qpos.copy()
    theirs, expected = robosuite_episode(task, robot, 7, actions)
    assert theirs[-1][1]
    np.testing.assert_array_equal(positions, expected)
    for (seen, success), (raw, succeeded) in zip(ours, theirs, strict=True):
        assert success == succeeded
        state = np.concatenate([raw[f"robot0_{part}"] for part in PARTS]).astype(np.float32)
        np.testing.assert_array_equal(seen.state, state, strict=True)
        assert len(state) == len(env.spec.state_names)
        for name, frame in seen.frames.items():
            np.testing.assert_array_equal(frame, raw[f"{CAMERAS[name]}_image"][::-1], strict=True)


def test_frames_are_upright_and_not_mirrored(lift):
    frame = lift.reset("Lift", 0, 0).frames[SCENE]
    bare = lift.reset("Lift", 0, 0, SceneShift(hidden=((SCENE, "palm"),))).frames[SCENE]
    assert np.nonzero((frame != bare).any(axis=2))[0].max() < 42  # The hand hangs into the upper half.
    lift._running.stage.data.joint("cube_joint0").qpos[1] = 0.2  # The camera faces −x, so +y is its right.
    red, green, _ = lift.step(IDLE).frames[SCENE].astype(int).transpose(2, 0, 1)
    assert np.nonzero(red - green > 60)[1].min() > 55


def test_coarse_drawing_changes_no_state_and_little_of_a_frame(lift):
    def last(env):
        env.reset("Lift", 3, 0)
        for action in wander(25):
            env.step(action, False)
        return env.step(IDLE)

    with RobosuiteConfig(["Lift"]).build() as env:
        full = last(env)
    coarse = last(lift)
    np.testing.assert_array_equal(coarse.state, full.state)
    for name, frame in full.frames.items():
        assert 0 < abs(frame.astype(int) - coarse.frames[name]).mean() < 15


@pytest.mark.slow
def test_large_frames_are_drawn_coarsely_too():
    frames = []
    for coarse in (False, True):
        with RobosuiteConfig(image_size=640, coarse=coarse).build() as env:
            frames.append(env.reset("Lift", 0, 0).frames[SCENE])
    assert (frames[0] != frames[1]).any()


def test_a_restored_episode_goes_on_bit_for_bit_after_a_cube_of_another_size(lift):
    def finish():
        for action in actions[10:]:
            lift.step(action, False)
        return lift.step(actions[-1]), lift.probe.read(), lift.progress

    actions = Motion(lift, "Lift").follow_expert().actions
    Motion(lift, "Lift").follow_expert(steps=10)
    saved, (seen, *expected) = lift.save(), finish()
    lift.reset("Lift", 1, 0)
    lift.restore(saved)
    again, *got = finish()
    assert_same(again, seen)
    np.testing.assert_equal(got, expected)


def test_seeds_and_demonstrations_have_starts_of_their_own_and_leave_the_global_generator(lift):
    before, hashes = np.random.get_state(), []  # noqa: NPY002
    for start in [(0, 0), (1, 0), (0, 1), (None, 0), (0, 0)]:
        lift.reset("Lift", *start)
        hashes.append(lift.probe.state_hash)
    assert len(set(hashes)) == 4 and hashes[0] == hashes[-1]
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


def test_the_drop_onto_the_table_is_no_motion_of_the_object(lift):
    motion = Motion(lift, "Lift").act(IDLE, 8)
    assert lift.progress == 0
    settled = lift.probe.constants["settled_positions"]
    np.testing.assert_allclose(settled, lift._running.stage.data.body("cube_main").xpos[None], atol=5e-4)
    assert max(abs(each["object_positions"] - settled).max() for each in motion.readings) < 1e-3


def test_progress_and_readings_follow_a_grasp_and_a_drop():
    with RobosuiteConfig(["Stack"], coarse=True).build() as env:
        motion = Motion(env, "Stack").follow_expert(until=lambda now: now["object_positions"][0, 2] > 0.87)
        assert (env.progress, env.success) == (0.5, False)
        assert motion.act(IDLE, 12).indicators()["drop"] == 1
        assert env.progress == 0
        indicators = Motion(env, "Stack").follow_expert().indicators()
        assert (env.progress, env.success) == (1, True)
    assert (indicators["drop"], indicators["drop_given_grasp"], indicators["joint_limit"]) == (0, 0, 0)
    assert indicators["non_target_contact"] is indicators["displacement"] is None


@pytest.mark.parametrize("robot", ["UR5e", *map(slow, ["Sawyer", "IIWA", "Jaco", "Kinova3"])])
def test_each_robot_lifts_the_cube_with_its_own_limits(lift, robot):
    with RobosuiteConfig(["Lift"], robot, coarse=True).build() as env:
        indicators = Motion(env, "Lift", None, 2).follow_expert().indicators()
        assert env.success and env.probe.read()["held"].all()
        assert len(env.step(IDLE).state) == len(env.spec.state_names)
        constants = env.probe.constants
        assert (env.reset("Lift", None, 2).state[3] < 0) == (robot in OTHER_SIGN)
    assert constants["joint_ranges"].shape == (ROBOTS[robot].joints, 2)
    assert (indicators["joint_speed"] is None) == (robot == "Kinova3")
    if robot == "UR5e":
        np.testing.assert_allclose(constants["joint_ranges"][:, 1] / np.pi, [2, 2, 1, 2, 2, 2], rtol=1e-5)
        np.testing.assert_allclose(constants["rated_speeds"], np.pi)
    lift.reset("Lift", None, 2)  # A demonstration has the same placement on every robot.
    np.testing.assert_allclose(
        lift.probe.constants["settled_positions"], constants["settled_positions"], atol=1e-4
    )
