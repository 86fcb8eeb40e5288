"""One episode through our Controller, and the same through LeRobot's own loader and loop."""

import io
from contextlib import redirect_stdout

import numpy as np
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies import get_policy_class, make_pre_post_processors
from lerobot.processor import policy_output_to_transition, transition_to_policy_action
from lerobot.processor.relative_action_processor import bind_relative_anchor

from tests.tiny_policies.datasets import INSTRUCTIONS
from vla_robust.control import Controller
from vla_robust.core.observation import Observation
from vla_robust.policies.dropout import generator_from, global_draws_from


def random_episode(policy, steps, seed=0):
    rng, shapes = np.random.default_rng(seed), policy.config.input_features
    return [
        Observation(
            rng.normal(0, 0.3, policy.state_dim).astype(np.float32),
            {
                name: rng.integers(256, size=(*shapes[key].shape[1:], 3), dtype=np.uint8)
                for name, key in policy.cameras.items()
            },
            INSTRUCTIONS[0],
        )
        for _ in range(steps)
    ]


def our_episode(policy, observations, executed_steps, seed=0):
    """The actions, and the noise of the plan that each belongs to."""
    with Controller(policy, executed_steps) as controller:
        controller.reset(seed)
        steps = [(controller.act(observation), controller.replan.noise) for observation in observations]
    return np.stack([action for action, _ in steps]), [noise for _, noise in steps]


def lerobot_episode(folder, policy, observations, noises):
    """As `lerobot-eval` runs it. The noise is given if `policy` gives it, and otherwise seeds the step."""
    config = PreTrainedConfig.from_pretrained(folder, trust_remote_code=policy.config.trust_remote_code)
    config.pretrained_path = folder
    with redirect_stdout(io.StringIO()):
        model = get_policy_class(config.type).from_pretrained(folder, config=config).eval()
    preprocess, postprocess = make_pre_post_processors(config, folder)
    bind_relative_anchor(model, preprocess)
    getattr(model, "_ensure_frozen_modules", model.reset)()  # LingBot-VA would draw for it in a step.
    given, actions = policy.way.noise_shape if hasattr(policy, "way") else policy.stochastic, []
    for observation, noise in zip(observations, noises, strict=True):
        frames = {key: torch.tensor(observation.frames[name]) for name, key in policy.cameras.items()}
        batch = {key: frame.permute(2, 0, 1)[None].contiguous() / 255 for key, frame in frames.items()}
        batch |= {"observation.state": torch.tensor(observation.state)[None], "task": [INSTRUCTIONS[0]]}
        with global_draws_from(generator_from(noise), torch.device("cpu")), torch.no_grad():
            output = model.select_action(preprocess(batch), **({"noise": noise} if given else {}))
        actions.append(postprocess(transition_to_policy_action(policy_output_to_transition(output)).float()))
    return torch.cat(actions).numpy()


def both_episodes(folder, policy, steps, period):
    """Our actions and LeRobot's, which plans every `period` steps."""
    observations = random_episode(policy, steps)
    ours, noises = our_episode(policy, observations, min(period, policy.chunk_size))
    return ours, lerobot_episode(folder, policy, observations, noises)
