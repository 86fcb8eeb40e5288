"""ACT and Diffusion Policy against LeRobot's own calls."""

import shutil

import pytest
import torch
from lerobot.policies import get_policy_class, make_pre_post_processors

from tests.tiny_policies import BUILDERS, edit_json, edit_tensors, fixed_noise, observation, our_actions
from vla_robust.arithmetic import merge_policies, retain_policy
from vla_robust.arithmetic.components import PREFIXES, component_tensors
from vla_robust.errors import InputError
from vla_robust.policies import describe_policy, export_policy, load_policy

DDIM = {"noise_scheduler_type": "DDIM"}
VARIANTS = {
    "act": ("act", {}),
    "diffusion": ("diffusion", DDIM),
    "separate encoders": ("diffusion", DDIM | {"use_separate_rgb_encoder_per_camera": True}),
    "one observation": ("diffusion", DDIM | {"n_obs_steps": 1, "prediction_type": "sample"}),
}


@pytest.fixture(scope="module", params=VARIANTS)
def folder(request, tmp_path_factory):
    family, options = VARIANTS[request.param]
    return BUILDERS[family](tmp_path_factory.mktemp(family) / "policy", **options)


@pytest.fixture(scope="module")
def policy(folder):
    return load_policy(folder)


def lerobot_batch(policy, preprocess, **more):
    frames, state, _ = observation(policy)
    if policy.family == "diffusion" and policy.history == 1:
        state = state[:, None]
    return preprocess(
        {key: frames[role] for role, key in policy.inputs.items()} | {"observation.state": state} | more
    )


def test_a_chunk_is_lerobots_from_the_present_on(folder, policy):
    model = get_policy_class(policy.family).from_pretrained(folder, strict=True)
    model.config.n_action_steps = policy.chunk_size
    preprocess, postprocess = make_pre_post_processors(model.config, folder)
    noise = {"noise": fixed_noise(policy)} if policy.stochastic else {}
    expected = postprocess(model.predict_action_chunk(lerobot_batch(policy, preprocess), **noise))
    torch.testing.assert_close(our_actions(policy), expected)
    assert expected.shape[1] == describe_policy(folder).chunk_size == 17 - policy.history


def test_the_loss_is_lerobots(policy, monkeypatch):
    actions, is_pad = torch.randn(2, 16, 7), torch.arange(16).expand(2, -1) > 12
    generator = torch.Generator().manual_seed(0)
    noise, time = torch.randn(2, *policy.noise_shape, generator=generator), torch.rand(2, generator=generator)
    ours = policy.loss(*observation(policy), actions, is_pad=is_pad, generator=generator.manual_seed(0))
    batch = lerobot_batch(policy, policy.preprocessor, action=actions) | {"action_is_pad": is_pad}
    monkeypatch.setattr(torch, "randn", lambda *_, **__: noise)
    monkeypatch.setattr(torch, "randint", lambda *_, **__: (100 * time).long())
    torch.testing.assert_close(ours, policy.lerobot(batch)[0])


def test_the_components_hold_each_weight_once_and_merging_knows_them(policy):
    weights = dict(policy.lerobot.named_parameters())
    parts = {
        name: [w for m in modules for w in m.parameters()] for name, modules in policy.components().items()
    }
    assert sorted(id(w) for part in parts.values() for w in part) == sorted(map(id, weights.values()))
    for component in PREFIXES[policy.family]:
        names = component_tensors(policy.family, policy.lerobot.state_dict(), [component])
        assert {id(weights[name]) for name in names if name in weights} == set(map(id, parts[component]))


def test_an_export_reloads_with_identical_actions(policy, tmp_path):
    assert torch.equal(our_actions(load_policy(export_policy(policy, tmp_path / "it"))), our_actions(policy))


def test_the_vision_blocks_are_the_resnets_eight(policy):
    blocks = policy.vision_blocks({"wrist": torch.rand(2, 3, 64, 64)})["wrist"]
    assert [tuple(block.shape) for block in blocks[::2]] == [
        (2, 256, 64),
        (2, 64, 128),
        (2, 16, 256),
        (2, 4, 512),
    ]


def test_ddpm_depends_on_the_given_noise_alone(saved):
    policy = load_policy(saved["diffusion"])
    state = torch.get_rng_state()
    assert torch.equal(our_actions(policy), our_actions(policy))
    assert torch.equal(torch.get_rng_state(), state)


@torch.no_grad()
def test_a_ddpm_chunk_does_not_depend_on_the_rest_of_its_batch(saved):
    policy = load_policy(saved["diffusion"])
    encoding, noise = policy.encode(*observation(policy, batch=1)), fixed_noise(policy)
    together, alone = policy.sample(encoding, noise)[1:], policy.sample(encoding, noise[1:])
    torch.testing.assert_close(together, alone, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("family", "dtype"), [("act", torch.float16), ("diffusion", torch.bfloat16)])
def test_weights_in_half_precision_load_as_in_lerobot(saved, tmp_path, family, dtype):
    folder = shutil.copytree(saved[family], tmp_path / "half")
    edit_tensors(
        folder / "model.safetensors",
        lambda tensors: tensors.update({n: t.to(dtype) for n, t in tensors.items() if t.is_floating_point()}),
    )
    policy, theirs = load_policy(folder), get_policy_class(family).from_pretrained(folder, strict=True)
    torch.testing.assert_close(policy.lerobot.state_dict(), theirs.state_dict(), atol=0, rtol=0)
    assert our_actions(policy).isfinite().all()


def test_diffusions_cached_loss_lines_its_target_up_with_the_present(saved):
    policy = load_policy(saved["diffusion"])
    frames, state, instructions = observation(policy)
    target, noise, time = torch.randn(2, 15, 7), fixed_noise(policy), torch.tensor([0.205, 0.805])
    encoding, model = policy.encode(frames, state, instructions), policy.lerobot.diffusion
    levels = torch.tensor([20, 80])
    noisy = model.noise_scheduler.add_noise(torch.cat([target[:, :1], target], dim=1), noise, levels)
    expected = (model.unet(noisy, levels, global_cond=encoding.condition) - noise)[:, 1:].square().mean()
    torch.testing.assert_close(policy.cached_loss(encoding, target, noise, time), expected)


def test_a_frozen_encoder_keeps_its_batch_statistics(saved):
    policy = load_policy(saved["diffusion"])
    policy.set_trainable(["expert"])
    before = [buffer.clone() for buffer in policy.buffers()]
    policy.train().loss(*observation(policy), torch.randn(2, 16, 7), generator=torch.Generator())
    assert all(map(torch.equal, before, policy.buffers()))
    with pytest.raises(InputError, match="no weights in train"):
        policy.set_trainable(["vlm"])


def test_loading_downloads_no_resnet_and_refuses_the_simulators_state(tmp_path, monkeypatch):
    folder = BUILDERS["act"](tmp_path / "act")
    named = "ResNet18_Weights.IMAGENET1K_V1"
    edit_json(folder / "config.json", lambda config: config.update(pretrained_backbone_weights=named))
    monkeypatch.setattr(
        "torchvision.models._api.load_state_dict_from_url", lambda *_, **__: pytest.fail("Download")
    )
    assert load_policy(folder).config.pretrained_backbone_weights == named
    extra = {"observation.environment_state": {"type": "ENV", "shape": [3]}}
    edit_json(folder / "config.json", lambda config: config["input_features"].update(extra))
    with pytest.raises(InputError, match="simulator's own state"):
        describe_policy(folder)


def test_frames_of_another_size_are_refused(policy):
    frames, *rest = observation(policy)
    with pytest.raises(InputError, match=r"are \(32, 64\), but .* trained on \(64, 64\)"):
        policy.encode({role: frame[..., ::2, :] for role, frame in frames.items()}, *rest)


def test_acts_training_loss_has_its_latent_and_follows_the_generator_alone(saved):
    policy, actions = load_policy(saved["act"]).train(), torch.randn(2, 16, 7)

    def loss(seed):
        return policy.loss(*observation(policy), actions, generator=torch.Generator().manual_seed(seed))

    assert loss(0) == loss(0) != loss(1)
    loss(0).backward()
    assert all(weight.grad is not None for weight in policy.parameters())


def test_a_compiled_checkpoint_loads_and_a_negative_variance_is_not_merged(saved, tmp_path):
    def as_compiled(tensors):
        for name in list(tensors):
            scale = 100 if name.endswith("running_var") else 1
            tensors[name.replace("unet.", "unet._orig_mod.")] = scale * tensors.pop(name)

    base, source = saved["diffusion"], shutil.copytree(saved["diffusion"], tmp_path / "source")
    edit_tensors(source / "model.safetensors", as_compiled)
    assert all(map(torch.equal, load_policy(source).parameters(), load_policy(base).parameters()))
    with pytest.raises(InputError, match=r"running_var is negative"):
        merge_policies(base, source, base, tmp_path / "merged")

    edit_json(source / "config.json", lambda config: config.update(compile_model=True))
    retain_policy(base, source, tmp_path / "retained")
    get_policy_class("diffusion").from_pretrained(tmp_path / "retained", strict=True)
