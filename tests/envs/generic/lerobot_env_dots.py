"""A LeRobot plugin that knows nothing of vla_robust: a dot has to reach the right edge of a strip."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from lerobot.envs.configs import EnvConfig
from lerobot.processor import ActionProcessorStep, ObservationProcessorStep, PolicyProcessorPipeline


class Dots(gym.Env):
    def __init__(self, start, reports):
        self.start, self.reports = start, reports
        self.action_space = gym.spaces.Box(-9, 9, (2,))
        frame = gym.spaces.Box(0, 255, (32, 48, 3), np.uint8)
        pixels = gym.spaces.Dict({"front": frame})
        self.observation_space = gym.spaces.Dict({"pixels": pixels, "agent_pos": self.action_space})

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        rng = {"seeded": self.np_random, "global": np.random, "unseeded": np.random.default_rng()}[self.start]
        self.dot = rng.uniform(8, 24, 2)
        return self.seen(), {}

    def step(self, action):
        self.dot = self.dot + action
        success, fallen = self.dot[0] > 40, self.dot[0] < 0
        metrics = {"progress": self.dot[0] / 40} if self.reports else {}
        return self.seen(), 0.0, success or fallen, False, {"is_success": success, "metrics": metrics}

    def seen(self):
        frame = np.zeros((32, 48, 3), np.uint8)
        frame[:, int(self.dot[0].clip(0, 47))] = 200, 100, 50
        return {"pixels": {"front": frame}, "agent_pos": self.dot.astype(np.float32)}


class Mirror(ObservationProcessorStep):
    def observation(self, observation):
        return observation | {"observation.images.front": observation["observation.images.front"].flip(-1)}

    def transform_features(self, features):
        return features


class Double(ActionProcessorStep):
    def action(self, action):
        return 2 * action

    def transform_features(self, features):
        return features


@EnvConfig.register_subclass("dots")
@dataclass
class DotsConfig(EnvConfig):
    task: str | None = "Dots-v0"
    fps: int = 5
    episode_length: int = 30
    start: str = "seeded"
    reports: bool = False
    processors: bool = False
    colour: tuple[int, int, int] = (0, 0, 0)

    @property
    def package_name(self):
        return "lerobot_env_dots"

    @property
    def gym_kwargs(self):
        return {"start": self.start, "reports": self.reports, "max_episode_steps": self.episode_length}

    def get_env_processors(self):
        steps = ([Mirror()], [Double()]) if self.processors else ([], [])
        return tuple(PolicyProcessorPipeline(steps=each) for each in steps)


for name in ("Dots-v0", "MoreDots-v0"):
    gym.register(f"lerobot_env_dots/{name}", Dots)
