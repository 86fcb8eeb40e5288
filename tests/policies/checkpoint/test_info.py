import codecs
from dataclasses import replace

import pytest
import torch

from tests.tiny_policies import CAMERAS, edit_json, edit_tensors, our_actions, tiny_smolvla
from vla_robust.errors import InputError
from vla_robust.policies import check_compatible, describe_policy, families, load_policy

ROBOT = {"roles": ("scene", "wrist"), "state_dim": 8, "action_dim": 7}
DELTAS = ("dx", "dy", "dz", "rx", "ry", "rz", "gripper")


def statistics(folder, side="pre"):
    return next(folder.glob(f"policy_{side}processor_step_*.safetensors"))


def declare(folder, features, key, width):
    edit_json(folder / "config.json", lambda config: config[features][key].update(shape=[width]))


def test_a_policy_is_described_without_its_backbone(smolvla):
    edit_json(smolvla / "config.json", lambda config: config.update(vlm_model_name="/gone"))
    info = describe_policy(smolvla)
    assert (info.family, info.chunk_size, info.state_dim, info.action_dim) == ("smolvla", 16, 8, 7)
    assert info.cameras == {"scene": CAMERAS[0], "wrist": CAMERAS[1]}
    assert info.weight_bytes == (smolvla / "model.safetensors").stat().st_size


@pytest.mark.parametrize(
    ("side", "key"), [("pre", "observation.state"), ("pre", "action"), ("post", "action")]
)
def test_statistics_under_another_key_are_an_error_not_a_skipped_normalisation(pocket, side, key):
    def rename(tensors):
        for name in (f"{key}.mean", f"{key}.std"):
            tensors[f"so100.buffer.{name}"] = tensors.pop(name)

    edit_tensors(statistics(pocket, side), rename)
    with pytest.raises(InputError, match=f"no normalisation statistics {key}.mean.*so100.buffer"):
        load_policy(pocket)


def test_infinite_statistics_are_refused(pocket):
    edit_tensors(statistics(pocket), lambda tensors: tensors["action.std"].fill_(torch.inf))
    with pytest.raises(InputError, match="not finite"):
        describe_policy(pocket)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("model.safetensors", "has no weights"),
        ("policy_preprocessor.json", "migrate_policy_normalization"),
        ("policy_postprocessor_step_*", "Cannot read the normalisation statistics"),
    ],
)
def test_a_missing_file_is_named(pocket, pattern, message):
    next(pocket.glob(pattern)).unlink()
    with pytest.raises(InputError, match=message):
        describe_policy(pocket)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "policy_preprocessor.json"])
def test_a_file_that_was_cut_short_is_named(pocket, name):
    (pocket / name).write_bytes((pocket / name).read_bytes()[:-100])
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        describe_policy(pocket)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"type": "mine"}, "type 'mine'.*install that.*pocket, smolvla.*vqbet"),
        ({"type": None}, "no LeRobot policy"),
        ({"chunk_sise": 4}, "Did you mean 'chunk_size'"),
        ({"chunk_size": "long"}, "chunk_size"),
        ({"chunk_size": 2}, "n_action_steps"),
        ({"adapt_to_pi_aloha": True}, "adapt_to_pi_aloha"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(smolvla, entries, message):
    edit_json(smolvla / "config.json", lambda config: config.update(entries))
    with pytest.raises(InputError, match=message):
        describe_policy(smolvla)


def test_a_family_without_its_package_names_the_extra(smolvla, monkeypatch):
    monkeypatch.setattr(families, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"vla_robust\[smolvla\]"):
        describe_policy(smolvla)


def test_a_config_saved_by_a_windows_editor_is_the_same_policy(saved, pocket):
    config = pocket / "config.json"
    config.write_bytes(codecs.BOM_UTF8 + config.read_bytes().replace(b"\n", b"\r\n"))
    assert describe_policy(pocket).hash == describe_policy(saved["pocket"]).hash
    assert torch.equal(our_actions(load_policy(pocket)), our_actions(load_policy(saved["pocket"])))


def test_smolvlas_state_width_comes_from_its_statistics_not_its_base_models_config(saved, smolvla):
    declare(smolvla, "input_features", "observation.state", 6)
    assert describe_policy(smolvla).state_dim == 8
    assert torch.equal(our_actions(load_policy(smolvla)), our_actions(load_policy(saved["smolvla"])))


def test_an_action_width_that_differs_from_the_statistics_is_refused(smolvla):
    declare(smolvla, "output_features", "action", 6)
    with pytest.raises(InputError, match="declares 6 entries for action, but its statistics have 7"):
        describe_policy(smolvla)


def test_the_hash_ignores_the_place_the_device_and_the_executed_steps(saved, smolvla):
    changes = {"device": "cuda", "n_action_steps": 1, "pretrained_path": "/elsewhere", "optimizer_lr": 1.0}
    edit_json(smolvla / "config.json", lambda config: config.update(changes))
    assert describe_policy(smolvla).hash == describe_policy(saved["smolvla"]).hash


def test_the_hash_follows_the_weights_the_statistics_the_sampler_and_the_camera_order(smolvla):
    def reorder(config):
        config["input_features"] = dict(reversed(config["input_features"].items()))

    hashes = [describe_policy(smolvla).hash]
    for edit, file, change in [
        (
            edit_tensors,
            smolvla / "model.safetensors",
            lambda weights: weights["model.state_proj.bias"].add_(1),
        ),
        (edit_tensors, statistics(smolvla), lambda tensors: tensors["observation.state.mean"].add_(1)),
        (edit_tensors, statistics(smolvla, "post"), lambda tensors: tensors["action.std"].add_(1)),
        (edit_json, smolvla / "config.json", lambda config: config.update(num_steps=4)),
        (edit_json, smolvla / "config.json", reorder),
    ]:
        edit(file, change)
        hashes.append(describe_policy(smolvla).hash)
    assert len(set(hashes)) == 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"roles": ["scene"]}, r"wrist \(image2\)"),
        ({"state_dim": 6}, "state .* has 8 entries.* has 6"),
        ({"action_dim": 4}, "action .* has 7 entries.* has 4"),
    ],
)
def test_another_robot_is_refused(pocket, change, message):
    with pytest.raises(InputError, match=message):
        check_compatible(describe_policy(pocket), **ROBOT | change)


def test_another_kind_of_control_is_refused_but_another_wording_is_not(pocket):
    info = describe_policy(pocket)
    info = replace(info, contract=replace(info.contract, action_names=DELTAS))
    check_compatible(
        info, **ROBOT, action_names=[f"eef.delta.{name}" for name in ["x", "y", "z", "a", "b", "c", "g"]]
    )
    for names in ([f"joint_{n}" for n in range(7)], DELTAS[::-1]):
        with pytest.raises(InputError, match="was trained on the actions dx"):
            check_compatible(info, **ROBOT, action_names=names)


def test_a_padding_slot_that_training_filled_is_fed_unless_the_user_says_otherwise(tmp_path):
    slot = "observation.images.empty_camera_0"
    folder = tiny_smolvla(tmp_path / "policy", empty_cameras=2, rename_map={"observation.images.shelf": slot})
    assert [*describe_policy(folder).cameras.values()] == [*CAMERAS, slot]
    assert [*describe_policy(folder, {"unused": "empty_camera_0"}).cameras.values()] == [*CAMERAS]
