from collections import deque

import numpy as np
import torch
from lerobot.policies.pretrained import PreTrainedPolicy
from torch import nn

from .configuration_toy import ToyConfig

STATE = "observation.state"


class ToyPolicy(PreTrainedPolicy):
    config_class, name = ToyConfig, "toy"

    def __init__(self, config, **unused):
        super().__init__(config)
        self.habit, self.keys = config.habit, [*config.image_features, STATE]
        width = 12 * len(config.image_features) + config.robot_state_feature.shape[0]
        self.body = nn.Linear(config.n_obs_steps * width, 16)
        self.head = nn.Linear(16, config.chunk_size * config.action_feature.shape[0])
        self.teacher = nn.Linear(2, 2).requires_grad_(False)
        self.register_buffer("updates", torch.tensor(0))
        self.own_generator, self.episodes = np.random.default_rng(), 0
        self.reset()

    def reset(self):
        self.plan, self.seen = deque(), deque(maxlen=self.config.n_obs_steps)
        self._action_queue = self.plan if self.habit != "hides its queue" else None
        self.memory = 0.0
        self.episodes += self.habit == "leaks"

    def update(self):
        self.updates += 1

    def get_optim_params(self):
        return self.parameters()

    def chunks(self, batch):
        """Each input may have an axis of time."""
        count = len(batch[STATE])
        pooled = [nn.functional.adaptive_avg_pool2d(batch[key].flatten(0, -4), 2) for key in self.keys[:-1]]
        inputs = torch.cat([each.reshape(count, -1) for each in (*pooled, batch[STATE])], dim=1)
        return self.head(self.body(inputs).tanh()).unflatten(1, (self.config.chunk_size, -1))

    def forward(self, batch):
        if self.habit == "imagines":
            assert all(batch[f"{key}_is_pad"].shape == batch[key].shape[:2] for key in self.keys)
            batch = batch | {key: batch[key][:, 0] for key in self.keys}
        errors = (self.chunks(batch) - batch["action"]).square().mean(dim=2)
        return (errors * ~batch["action_is_pad"]).mean(), None

    @torch.no_grad()
    def predict_action_chunk(self, batch, noise=None):
        if self.habit == "queues" or self.seen:
            batch = {key: torch.stack([step[key] for step in self.seen], dim=1) for key in self.keys}
        chunks = self.chunks(batch) + self.episodes
        if self.habit == "noisy":
            chunks = chunks + (torch.randn_like(chunks) if noise is None else noise)
        if self.habit == "draws from numpy":
            chunks = chunks + np.random.random()  # noqa: NPY002
        if self.habit == "unseeded":
            chunks = chunks + self.own_generator.random()
        if self.habit == "cheats":
            chunks = chunks + batch["observation.environment_state"].sum()
        if self.habit == "recalls plans":
            self.memory = self.memory / 2 + chunks.mean()
        if self.habit == "tires":
            self.memory += 1
            return chunks / max(1, self.memory - 2)
        return chunks + self.memory

    @torch.no_grad()
    def select_action(self, batch, noise=None):
        if self.habit == "recalls steps":
            self.memory = self.memory / 2 + batch[STATE].mean()
        if self.config.n_obs_steps > 1:
            self.seen.extend([batch] * (1 if self.seen else self.config.n_obs_steps))
        if not self.plan:
            chunks = self.predict_action_chunk(batch, noise)
            self.plan.extend(chunks[:, : self.config.n_action_steps].transpose(0, 1))
        return self.plan.popleft()
