"""The generic adapter checks a policy against LeRobot's own loop as it loads it, here on the GPU."""

import pytest
import torch

from tests.tiny_policies.catalogue import tiny_type
from tests.tiny_policies.episodes import our_episode, random_episode
from tests.tiny_policies.toy import tiny_toy
from vla_robust.policies import load_policy

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("name", ["toy:relative", "toy:recalls steps", "toy:noisy", "pi0", "vqbet", "xvla"])
def test_a_type_acts_and_gives_gradients(device, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    toy = name.removeprefix("toy:")
    policy = load_policy(
        tiny_type(name, tmp_path / name) if toy == name else tiny_toy(tmp_path / "toy", toy), device=device
    )
    assert len(our_episode(policy, random_episode(policy, 6), min(4, policy.chunk_size))[0]) == 6
    seen, felt = ((2, len(each)) if len(each) > 1 else (2,) for each in policy.window[:2])
    frames = {camera: torch.rand(*seen, 3, 64, 64) for camera in policy.cameras}
    inputs = frames, torch.randn(*felt, policy.state_dim), ["push the cube"] * 2
    target = torch.randn(2, len(policy.window.actions), policy.action_dim)
    policy.train().loss(*inputs, target, generator=torch.Generator()).backward()
    assert any(weight.grad is not None and weight.grad.any() for weight in policy.parameters())
