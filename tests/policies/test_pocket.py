import pytest
import torch

from tests.tiny_policies import tiny_pocket
from vla_robust.observation import ROLES
from vla_robust.policies import load_policy


@pytest.mark.parametrize("use_state", [True, False])
def test_a_withheld_state_has_no_effect_after_a_reload(tmp_path, use_state):
    policy = load_policy(tiny_pocket(tmp_path / "policy", use_state=use_state))
    frames, noise = dict.fromkeys(ROLES, torch.full((1, 3, 64, 64), 0.5)), torch.zeros(1, *policy.noise_shape)
    chunks = [policy.sample(policy.encode(frames, torch.full((1, 8), x), ["go"]), noise) for x in (0.0, 1.0)]
    assert torch.equal(*chunks) != use_state
