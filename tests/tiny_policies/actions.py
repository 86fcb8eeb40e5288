"""Fixed inputs, and the actions that we and LeRobot make of them."""

import torch

from tests.tiny_policies.datasets import CAMERAS, INSTRUCTIONS


def observation(policy, batch=2, seed=0):
    """Random arguments for `policy.encode`."""
    generator = torch.Generator().manual_seed(seed)
    leading = (batch, policy.history) if policy.history > 1 else (batch,)
    frames = {role: torch.rand(*leading, 3, 64, 64, generator=generator) for role in sorted(policy.cameras)}
    state = torch.randn(*leading, policy.state_dim, generator=generator)
    return frames, state, [INSTRUCTIONS[index % 2] for index in range(batch)]


def fixed_noise(policy, batch=2):
    return torch.randn(batch, *policy.noise_shape, generator=torch.Generator().manual_seed(1))


@torch.no_grad()
def our_actions(policy):
    frames, state, instructions = observation(policy)
    return policy.to_robot(
        policy.sample(policy.encode(frames, state, instructions), fixed_noise(policy)), state
    )


def lerobot_actions(folder, policy, keys=None):
    """What LeRobot alone makes of `folder`, given the inputs of `our_actions(policy)` under `keys`."""
    from lerobot.configs import PreTrainedConfig
    from lerobot.policies import get_policy_class, make_pre_post_processors

    config = PreTrainedConfig.from_pretrained(folder, cli_overrides=["--device=cpu"])
    config.n_action_steps = config.chunk_size  # GR00T would cut the chunk.
    model = get_policy_class(config.type).from_pretrained(folder, config=config, strict=True)
    preprocess, postprocess = make_pre_post_processors(config, folder)
    frames, state, instructions = observation(policy)
    keys = keys or dict(zip(("scene", "wrist"), CAMERAS, strict=True))
    batch = {key: frames[role] for role, key in keys.items()}
    batch = preprocess({**batch, "observation.state": state, "task": instructions})
    return postprocess(model.predict_action_chunk(batch, noise=fixed_noise(policy)))
