import pytest
import torch
from scipy import stats

from tests.tiny_policies import fixed_noise, lerobot_actions, observation, our_actions, tiny_smolvla
from vla_robust.errors import InputError
from vla_robust.policies import load_policy


def test_the_chunk_equals_lerobots_own(folder):
    policy = load_policy(folder)
    assert torch.equal(our_actions(policy), lerobot_actions(folder, policy))


def test_cameras_go_by_role_and_not_by_the_order_they_are_given_in(folder):
    policy = load_policy(folder)
    frames, state, instructions = observation(policy)

    def chunk(frames):
        return policy.sample(policy.encode(frames, state, instructions), fixed_noise(policy))

    assert torch.equal(chunk(frames), chunk(dict(reversed(frames.items()))))
    assert not torch.equal(chunk(frames), chunk({"scene": frames["wrist"], "wrist": frames["scene"]}))


def test_an_encoding_serves_many_samples_and_many_backward_passes(folder):
    policy = load_policy(folder).requires_grad_(True)
    with torch.no_grad():
        encoding = policy.encode(*observation(policy))
    first = policy.sample(encoding, fixed_noise(policy))
    first.sum().backward()
    policy.sample(encoding, 2 * fixed_noise(policy)).sum().backward()
    assert torch.equal(policy.sample(encoding, fixed_noise(policy)), first)


def test_one_observation_serves_a_batch_of_noise(folder):
    policy = load_policy(folder)
    encoding, noise = policy.encode(*observation(policy, batch=1)), fixed_noise(policy, batch=3)
    singly = torch.cat([policy.sample(encoding, row[None]) for row in noise])
    torch.testing.assert_close(policy.sample(encoding, noise), singly)


def test_gradients_reach_the_pixels_of_every_camera(folder):
    policy = load_policy(folder)
    frames, state, instructions = observation(policy)
    pixels = [frame.requires_grad_() for frame in frames.values()]
    chunk = policy.sample(policy.encode(frames, state, instructions), fixed_noise(policy))
    assert all(gradient.abs().sum() > 0 for gradient in torch.autograd.grad(chunk.square().sum(), pixels))


def test_the_loss_is_lerobots_own_at_the_times_that_the_family_trains_on(folder):
    policy = load_policy(folder)
    frames, state, instructions = observation(policy)
    actions = torch.randn(2, policy.chunk_size, 7)
    is_pad = torch.arange(policy.chunk_size).expand(2, -1) > 5
    ours = policy.loss(frames, state, instructions, actions, is_pad=is_pad, generator=torch.manual_seed(3))

    torch.manual_seed(3)
    noise = torch.randn(2, *policy.noise_shape)
    beta = stats.beta(1.5, 1, loc=0.001, scale=0.999) if policy.family == "smolvla" else stats.beta(2, 1)
    time = torch.tensor(beta.ppf(torch.rand(2)), dtype=torch.float32)
    batch = {key: frames[role] for role, key in policy.cameras.items()}
    batch |= {"observation.state": state, "task": instructions, "action": actions, "action_is_pad": is_pad}
    torch.testing.assert_close(ours, policy.lerobot(policy.preprocessor(batch), noise=noise, time=time)[0])


def test_the_loss_leaves_the_global_generator_alone(folder):
    policy = load_policy(folder)
    actions, before = torch.zeros(2, policy.chunk_size, 7), torch.get_rng_state()
    policy.loss(*observation(policy), actions, generator=torch.Generator())
    assert torch.equal(torch.get_rng_state(), before)


def test_normalising_actions_is_undone_on_the_way_to_the_robot(folder):
    policy, actions = load_policy(folder), torch.randn(3, 7)
    normalised = policy.normalise("action", actions)
    assert not torch.allclose(normalised, actions)
    torch.testing.assert_close(policy.to_robot(normalised), actions)


def test_every_parameter_belongs_to_exactly_one_component(folder):
    policy = load_policy(folder)
    modules = [module for modules in policy.components().values() for module in modules]
    listed = [id(parameter) for module in modules for parameter in module.parameters()]
    assert sorted(listed) == sorted(map(id, policy.parameters()))


@pytest.mark.parametrize("settings", [{}, {"num_expert_layers": 1}, {"attention_mode": "self_attn"}])
def test_smolvla_trains_exactly_the_weights_that_the_loss_depends_on(tmp_path, settings):
    policy = load_policy(tiny_smolvla(tmp_path / "policy", **settings)).requires_grad_(True)
    policy.loss(*observation(policy), torch.randn(2, 16, 7), generator=torch.Generator()).backward()
    reached = {name for name, p in policy.named_parameters() if p.grad is not None and p.grad.any()}
    policy.set_trainable(["vision", "vlm", "expert"])
    assert {name for name, parameter in policy.named_parameters() if parameter.requires_grad} == reached


def test_training_mode_reaches_smolvlas_vlm_despite_its_freeze_flags(saved):
    policy = load_policy(saved["smolvla"])
    assert policy.config.train_expert_only
    assert not any(module.training for module in policy.modules())
    assert all(module.training for module in policy.train().modules())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f, s, i: ({"scene": f["scene"]}, s, i), "needs the wrist camera"),
        (lambda f, s, i: ({**f, "scene": f["scene"].byte()}, s, i), "floats in 0..1"),
        (lambda f, s, i: ({**f, "scene": f["scene"].movedim(1, -1)}, s, i), "floats in 0..1"),
        (lambda f, s, i: (f, s[:, :1], i), "batch × 8"),
        (lambda f, s, i: (f, s, "go"), "list of 2 instructions"),
    ],
)
def test_a_malformed_observation_is_refused(folder, change, message):
    policy = load_policy(folder)
    with pytest.raises(InputError, match=message):
        policy.encode(*change(*observation(policy)))


def test_noise_of_the_chunks_width_is_refused_where_the_family_pads_it(saved):
    policy = load_policy(saved["smolvla"])
    with pytest.raises(InputError, match=r"\(16, 32\)"):
        policy.sample(policy.encode(*observation(policy)), torch.zeros(2, 16, 7))
