import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lerobot.configs import NormalizationMode

from tests.tiny_policies import (
    CAMERAS,
    edit_json,
    edit_tensors,
    fixed_noise,
    lerobot_actions,
    observation,
    our_actions,
    tiny_pi05,
)
from tests.tiny_policies.episodes import both_episodes
from vla_robust.errors import InputError
from vla_robust.policies import describe_policy, export_policy, load_policy

VLM = "model.paligemma_with_expert.paligemma"
EMBEDDINGS = f"{VLM}.model.language_model.embed_tokens.weight"


def as_published(weights):
    """As LeRobot saved π0.5 under transformers 4: tied embeddings, longer names and a bf16 vision tower."""
    weights[f"{VLM}.lm_head.weight"] = weights.pop(EMBEDDINGS)
    for name in list(weights):
        weight = weights.pop(name)
        narrow = "paligemma_with_expert" in name and "embeddings" not in name and "norm" not in name
        name = name.replace("vision_tower.", "vision_tower.vision_model.")
        weights[name] = weight.bfloat16() if narrow else weight


def test_a_checkpoint_like_the_published_libero_one_acts_as_it_does_in_lerobot(tmp_path):
    mapping = {"VISUAL": "IDENTITY", "STATE": "MEAN_STD", "ACTION": "MEAN_STD"}
    modes = {kind: NormalizationMode(mode) for kind, mode in mapping.items()}
    folder = tiny_pi05(tmp_path / "policy", empty_cameras=1, normalization_mapping=modes)
    edit_tensors(folder / "model.safetensors", as_published)
    trained = {"dtype": "bfloat16", "gradient_checkpointing": True, "device": "cuda"}
    edit_json(folder / "config.json", lambda config: config.update(trained))
    policy = load_policy(folder)
    assert policy.cameras == {"scene": CAMERAS[0], "wrist": CAMERAS[1]}
    assert policy.adaptable_layers()[0].weight.dtype == torch.bfloat16
    assert torch.equal(our_actions(policy), lerobot_actions(folder, policy))

    policy.float().train()
    assert policy.sample(policy.encode(*observation(policy)), fixed_noise(policy)).isfinite().all()
    export = export_policy(policy, tmp_path / "export")
    assert torch.equal(our_actions(load_policy(export)), our_actions(policy.eval()))


def test_weights_under_openpis_names_load(saved, pi05):
    def rename(weights):
        for name in list(weights):
            weights[name.removeprefix("model.").replace("time_mlp", "action_time_mlp")] = weights.pop(name)

    edit_tensors(pi05 / "model.safetensors", rename)
    assert torch.equal(our_actions(load_policy(pi05)), our_actions(load_policy(saved["pi05"])))


def test_a_missing_weight_is_fatal_where_lerobot_only_prints(pi05):
    edit_tensors(pi05 / "model.safetensors", lambda weights: weights.pop("model.time_mlp_in.bias"))
    with pytest.raises(InputError, match=r"1 missing \(model.time_mlp_in.bias"):
        load_policy(pi05)


def test_one_with_a_memory_of_earlier_frames_runs_through_the_generic_adapter(tmp_path):
    memory = {"use_visual_memory": True, "memory_frames": 2, "memory_stride": 2}
    policy = load_policy(tiny_pi05(tmp_path / "policy", memory_temporal_attention_every=1, **memory))
    assert policy.stateful and "tokens" not in describe_policy(tmp_path / "policy").capabilities
    np.testing.assert_allclose(*both_episodes(tmp_path / "policy", policy, 10, 8), atol=1e-5)


def test_pi0_has_lerobots_chunk_and_loss_also_under_openpis_names(saved, tmp_path):
    def rename(weights):
        for name in list(weights):
            weights[name.removeprefix("model.").replace("action_time_mlp", "time_mlp")] = weights.pop(name)

    edit_tensors(shutil.copytree(saved["pi0"], tmp_path / "pi0") / "model.safetensors", rename)
    policy = load_policy(tmp_path / "pi0")
    assert torch.equal(our_actions(policy), lerobot_actions(saved["pi0"], policy))

    inputs, actions = observation(policy), torch.randn(2, 16, 7)
    noise, time, batch = fixed_noise(policy), torch.tensor([0.2, 0.7]), policy.preprocess(*inputs, actions)
    policy.lerobot.model.sample_noise, policy.lerobot.model.sample_time = lambda *_: noise, lambda *_: time
    theirs = policy.lerobot(batch)[0]
    torch.testing.assert_close(policy._loss(batch, noise, time, torch.Generator()), theirs)
    cached = policy.cached_loss(policy.encode(*inputs), batch["action"], noise, time)
    torch.testing.assert_close(cached, theirs)


def test_weights_in_fp32_keep_the_vision_tower_out_of_autocast_on_a_gpu(tmp_path):
    policy, autocasts = load_policy(tiny_pi05(tmp_path / "policy", dtype=torch.bfloat16)), []
    both, on_gpu = policy.lerobot.model.paligemma_with_expert, SimpleNamespace(device=torch.device("cuda"))
    both.paligemma.model.vision_tower.register_forward_pre_hook(
        lambda *_: autocasts.append(both._vision_autocast(on_gpu))
    )
    both.to_bfloat16_for_selected_params(torch.bfloat16)
    our_actions(policy)
    assert autocasts.pop()
    autocasts.clear()
    our_actions(policy.float())
    assert autocasts == [False]
