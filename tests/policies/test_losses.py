"""Our losses against each LeRobot policy's own forward pass, which is made to draw our noise and times."""

from contextlib import ExitStack
from unittest.mock import patch

import pytest
import torch
from scipy import stats
from torch.nn.functional import pad

from tests.tiny_policies import BUILDERS, fixed_noise, observation, tiny_groot, tiny_groot_base, tiny_pi05
from vla_robust.policies import load_policy

TIMES = {
    "pocket": stats.beta(2, 1).ppf,
    "smolvla": stats.beta(1.5, 1, loc=0.001, scale=0.999).ppf,
    "pi05": stats.beta(1.5, 1, loc=0.001, scale=0.999).ppf,
    "groot": stats.beta(1, 1.5, scale=0.999).isf,
}


def own_loss(policy, batch, noise, time):
    model = policy.lerobot
    if policy.family in ("pocket", "smolvla"):
        return model(batch, noise=noise, time=time)[0]
    with ExitStack() as stack:
        if policy.family == "pi05":
            sampler = model.model
            stack.enter_context(patch.object(sampler, "sample_noise", return_value=noise))
        else:
            sampler, noise = model._groot_model.action_head, noise[:, : batch["action"].shape[1]]
            stack.enter_context(patch("lerobot.policies.groot.groot_n1_7.sample_noise", return_value=noise))
        stack.enter_context(patch.object(sampler, "sample_time", return_value=time))
        return model(batch)[0]


def own_batch(policy, frames, state, instructions, **more):
    batch = {key: frames[role] for role, key in policy.cameras.items()}
    return policy.preprocessor(batch | {"observation.state": state, "task": instructions} | more)


def assert_same_loss_and_gradients(ours, theirs, weights):
    torch.testing.assert_close(ours, theirs)
    found, expected = (
        torch.cat(
            [gradient.flatten() for gradient in torch.autograd.grad(loss, weights, materialize_grads=True)]
        )
        for loss in (ours, theirs)
    )
    assert (found - expected).norm() < 1e-4 * expected.norm()


def assert_trains_as_in_lerobot(folder):
    policy = load_policy(folder).requires_grad_(True)
    seen = observation(policy)
    actions = torch.randn(2, policy.chunk_size, policy.action_dim, generator=torch.manual_seed(2))
    is_pad = torch.arange(policy.chunk_size) > torch.tensor([[5], [12]])
    ours = policy.loss(*seen, actions, is_pad=is_pad, generator=torch.Generator().manual_seed(3))

    torch.manual_seed(3)
    noise = torch.randn(2, *policy.noise_shape)
    time = torch.tensor(TIMES[policy.family](torch.rand(2)), dtype=torch.float32)
    batch = own_batch(policy, *seen, action=actions, action_is_pad=is_pad)
    assert_same_loss_and_gradients(ours, own_loss(policy, batch, noise, time), list(policy.parameters()))


def test_the_loss_is_lerobots_own_at_the_times_that_the_family_trains_on(folder):
    assert_trains_as_in_lerobot(folder)


@pytest.mark.parametrize("family", ["pi05", "groot"])
def test_so_is_the_loss_of_relative_actions(family, tmp_path):
    assert_trains_as_in_lerobot(BUILDERS[family](tmp_path / "policy", relative=True))


def test_so_is_that_of_a_pi05_that_trains_with_a_clean_prefix(tmp_path):
    assert_trains_as_in_lerobot(tiny_pi05(tmp_path / "policy", rtc_training_max_delay=6))


def test_so_is_that_of_a_groot_whose_training_chunks_are_shorter_than_its_noise(tmp_path):
    base = tiny_groot_base(tmp_path / "base", processor={"max_action_horizon": None})
    assert_trains_as_in_lerobot(tiny_groot(tmp_path / "policy", base=base))


def test_the_cached_loss_of_one_observation_is_lerobots_own_on_copies_of_it(folder):
    policy = load_policy(folder).requires_grad_(True)
    frames, state, instructions = observation(policy, batch=1)
    steps = policy.chunk_size if policy.family == "pocket" else 5  # Pocket's own loss has no mask.
    target = torch.rand(1, steps, policy.action_dim, generator=torch.manual_seed(2))
    noise, time = fixed_noise(policy, batch=3), torch.tensor([0.1, 0.55, 0.9])
    with torch.no_grad():
        encoding = policy.encode(frames, state, instructions)
    policy.cached_loss(encoding, -target, noise, time).backward()  # An earlier pass changes nothing.

    copies = {role: frame.repeat(3, 1, 1, 1) for role, frame in frames.items()}
    batch = own_batch(policy, copies, state.repeat(3, 1), 3 * instructions)
    length, width = policy.noise_shape
    margins = (0, width - policy.action_dim, 0, length - steps)
    batch["action"] = pad(target, margins).repeat(3, 1, 1)
    batch["action_mask"] = pad(torch.ones_like(target), margins).repeat(3, 1, 1)
    batch["action_is_pad"] = (torch.arange(length) >= steps).repeat(3, 1)
    assert_same_loss_and_gradients(
        policy.cached_loss(encoding, target, noise, time),
        own_loss(policy, batch, noise, time),
        [layer.weight for layer in policy.adaptable_layers()],
    )


def test_groots_adaptation_times_are_distributed_as_its_own_samplers(saved):
    policy = load_policy(saved["groot"])
    torch.manual_seed(0)
    own = policy.lerobot._groot_model.action_head.sample_time(4000, torch.device("cpu"), torch.float32)
    assert stats.ks_2samp(policy.adaptation_times(torch.rand(4000)), own).pvalue > 0.01


def test_groots_dropout_follows_the_given_generator_alone(saved):
    policy = load_policy(saved["groot"])

    def loss(global_seed):
        torch.manual_seed(global_seed)
        generator = torch.Generator().manual_seed(0)
        return policy.loss(*observation(policy), torch.zeros(2, 16, 7), generator=generator)

    without_dropout = loss(1)
    policy.train()
    assert loss(1) == loss(2) != without_dropout
