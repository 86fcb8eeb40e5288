"""Scripted motions in LIBERO, and LeRobot's own wrapper as the oracle."""

import numpy as np

from vla_robust.core.observation import SCENE, WRIST
from vla_robust.envs.libero.installation import import_libero
from vla_robust.metrics.indicators import Thresholds, measure

IDLE = np.array([0, 0, 0, 0, 0, 0, -1], np.float32)


def wander(steps):
    """Random actions that tend downward, into the objects, and work the gripper."""
    actions = np.random.default_rng(0).uniform(-1, 1, (steps, 7))
    actions[:, 2] = -abs(actions[:, 2])
    return actions.astype(np.float32)


def positions(env):
    return np.concatenate([env.probe.read()[key].ravel() for key in ("joint_positions", "object_positions")])


def play(env, task, initial_state, seed, actions, **options):
    """The observations of an episode, from its reset on."""
    return [env.reset(task, initial_state, seed), *(env.step(action, **options) for action in actions)]


def load_suite(name):
    import_libero()
    from libero.libero import benchmark

    return benchmark.get_benchmark(name)()


def lerobot_episode(suite, index, initial_state, seed, actions):
    """States and frames from a new LeRobot wrapper, and the final positions of all joints."""
    tasks = load_suite(suite)
    from lerobot.sim.integrations.libero import LiberoEnv, canonical_observation

    env = LiberoEnv(tasks, index, suite, obs_type="pixels_agent_pos", episode_index=initial_state)
    try:
        raw = [env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)]
        return [canonical_observation(values) for values in raw], env._env.sim.data.qpos.copy()
    finally:
        env.close()


def assert_equals_lerobot(observations, expected):
    for ours, theirs in zip(observations, expected, strict=True):
        np.testing.assert_array_equal(ours.state, theirs["observation.state"], strict=True)
        np.testing.assert_array_equal(ours.frames[SCENE], theirs["observation.images.image"], strict=True)
        np.testing.assert_array_equal(ours.frames[WRIST], theirs["observation.images.image2"], strict=True)


def assert_same(first, second):
    np.testing.assert_array_equal(first.state, second.state)
    assert first.frames.keys() == second.frames.keys() == {SCENE, WRIST}
    for role, frame in first.frames.items():
        np.testing.assert_array_equal(frame, second.frames[role])


class Motion:
    """Drives one episode without rendering, and keeps its readings."""

    def __init__(self, env, task, initial_state=0, seed=0):
        self.env, self.readings, self.actions = env, [], []
        self.state = env.reset(task, initial_state, seed).state

    def act(self, action, steps=1):
        for _ in range(steps):
            self.state = self.env.step(np.asarray(action, np.float32), render=False).state
            self.readings.append(self.env.probe.read())
            self.actions.append(action)
        return self

    def go(self, place, steps, grip=-1):
        for _ in range(steps):
            self.act([*np.clip(16 * (place - self.state[:3]), -1, 1), 0, 0, 0, grip])
        return self

    def follow_expert(self, until=None, steps=200):
        expert = self.env.expert()
        for _ in range(steps):
            self.act(expert())
            if self.env.success or (until and until(self.readings[-1])):
                break
        return self

    def indicators(self):
        trace = {key: np.stack([reading[key] for reading in self.readings]) for key in self.readings[0]}
        actions = np.array(self.actions)
        commands = {"translation": actions[:, :3], "rotation": actions[:, 3:6]}
        return measure(trace | self.env.probe.constants | commands, Thresholds())
