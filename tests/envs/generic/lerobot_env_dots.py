"""A LeRobot plugin that knows nothing of vla_robust: a dot has to reach the right edge of a strip."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import torch
from lerobot.envs.configs import EnvConfig
from lerobot.processor import ActionProcessorStep, ObservationProcessorStep, PolicyProcessorPipeline


class Dots(gym.Env):
    def __init__(self, start, reports, habit):
        self.start, self.reports, self.habit, self.worn = start, reports, habit, 0
        self.action_space = gym.spaces.Box(-9, 9, (2,))
        frame = gym.spaces.Box(0, 255, (32, 48, 3), np.uint8)
        pixels = gym.spaces.Dict({"front": frame})
        self.observation_space = gym.spaces.Dict({"pixels": pixels, "agent_pos": self.action_space})

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        rng = {"seeded": self.np_random, "global": np.random, "unseeded": np.random.default_rng()}[self.start]
        self.dot = np.full(2, 9.0) if self.habit == "fixed" else rng.uniform(8, 24, 2) + self.worn
        return self.seen(), {}

    def step(self, action):
        self.dot = self.dot + action
        self.worn += self.habit == "wears"
        if self.habit == "slips":
            self.dot += np.random.random() + torch.rand(()).item()  # noqa: NPY002
        if self.habit == "slips unseeded":
            self.dot += np.random.default_rng().random()
        success, fallen = self.dot[0] > 40, self.dot[0] < 0
        metrics = {"progress": self.dot[0] / 40} if self.reports else {}
        if self.habit == "loses track":
            metrics = {"progress": np.nan}
        silent = self.habit == "silent" or (self.habit == "judges last" and not (success or fallen))
        info = {} if silent else {"is_success": success, "metrics": metrics}
        return self.seen(), 0.0, success or fallen, False, info

    def seen(self):
        frame = np.zeros((32, 48, 3), np.uint8)
        frame[:, int(self.dot[0].clip(0, 47))] = 200, 100, 50
        return {"pixels": {"front": frame}, "agent_pos": self.dot.astype(np.float32)}


class Mirror(ObservationProcessorStep):
    def observation(self, observation):
        return observation | {"observation.images.front": observation["observation.images.front"].flip(-1)}

    def transform_features(self, features):
        return features


class Centre(Mirror):
    def observation(self, observation):
        return observation | {"observation.images.front": observation["observation.images.front"] - 0.5}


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
    habit: str = ""
    processors: bool = False
    colour: tuple[int, int, int] = (0, 0, 0)

    @property
    def package_name(self):
        return "lerobot_env_dots"

    @property
    def gym_kwargs(self):
        own = {"start": self.start, "reports": self.reports, "habit": self.habit}
        return own | {"max_episode_steps": self.episode_length}

    def get_env_processors(self):
        steps = ([Mirror()], [Double()]) if self.processors else ([], [])
        steps[0].extend([Centre()] * (self.habit == "normalises"))
        return tuple(PolicyProcessorPipeline(steps=each) for each in steps)


for name in ("Dots-v0", "MoreDots-v0"):
    gym.register(f"lerobot_env_dots/{name}", Dots)
