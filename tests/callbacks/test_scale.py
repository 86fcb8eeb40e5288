"""SCALE and the one-shot recipes, on LeRobot's π0-FAST."""

import math
import shutil
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy.fft import idct
from scipy.special import expit, softmax
from scipy.stats import chisquare, entropy

from tests.callbacks.episodes import Recorder
from tests.commands import run_command
from tests.deploy.toy_arm import NAMES, ROBOT
from tests.tiny_policies import edit_json, tiny_dataset
from tests.tiny_policies.episodes import both_episodes, lerobot_episode, random_episode
from tests.tiny_policies.pi0_fast import CHUNK, SKIPPED, WIDTH, tiny_pi0_fast
from tests.tiny_policies.pi05 import WORDS
from vla_robust.actuation import Actuation
from vla_robust.arithmetic import domain_arithmetic
from vla_robust.callbacks import SCALE
from vla_robust.callbacks.scale import self_uncertainty
from vla_robust.control import Controller
from vla_robust.control.replan import encode
from vla_robust.core.fingerprint import identify
from vla_robust.deploy.guards.safe_controller import SafeController
from vla_robust.deploy.robot import Robot
from vla_robust.errors import InputError
from vla_robust.policies import describe_policy, load_policy
from vla_robust.policies.checkpoint.trust import TRUST


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(TRUST, "1")  # For our own stand-in for the FAST tokenizer.
        yield tiny_pi0_fast(tmp_path_factory.mktemp("fast") / "policy")


@pytest.fixture(scope="module")
def fast(folder):
    return load_policy(folder)


def scenes(policy, replans=4):
    """Each replan's frames are darker than the last's."""
    return [
        replace(seen, frames={name: frame // (1 + step // CHUNK) for name, frame in seen.frames.items()})
        for step, seen in enumerate(random_episode(policy, replans * CHUNK))
    ]


def play(policy, methods, seed=0, replans=4, **options):
    recorder = Recorder()
    with Controller(policy, CHUNK, [*methods, recorder], **options) as controller:
        controller.reset(seed)
        recorder.actions = np.stack([controller.act(seen) for seen in scenes(policy, replans)])
    return recorder


def paligemma(policy):
    return policy.lerobot.model.paligemma_with_expert.paligemma


def state(policy):
    hooks = sum(len(module._forward_hooks) for module in policy.modules())
    return hooks, [layer.self_attn.scale for layer in paligemma(policy).model.vision_tower.encoder.layers]


def dictating(policy, text):
    """Meanwhile the model wants to write these words and codes, whatever it sees."""
    words, codes = policy.lerobot._paligemma_tokenizer, policy.lerobot.action_tokenizer.bpe_tokenizer
    tokens = iter(
        WORDS - 1 - SKIPPED - codes.convert_tokens_to_ids(each[1:])
        if each.startswith("#")
        else words.convert_tokens_to_ids(each)
        for each in text.split()
    )

    def dictate(head, inputs, logits):
        return torch.eye(WORDS)[next(tokens, words.convert_tokens_to_ids("|"))].expand_as(logits)

    return paligemma(policy).lm_head.register_forward_hook(dictate)


def written(policy, text):
    encoding, noise = encode(policy, scenes(policy)[0]), torch.zeros(1, *policy.noise_shape)
    with dictating(policy, text), torch.no_grad():
        return policy.sample_tokens(encoding, noise, lambda logits: int(logits.argmax()))


@pytest.mark.parametrize("spread", [0, 1, 30])
def test_the_uncertainty_is_a_difference_of_two_divergences(spread):
    logits = np.random.default_rng(0).normal(0, spread, 256)
    p, one_hot = softmax(logits), np.full(256, 1e-12)
    one_hot[p.argmax()] = 1 - 255e-12
    expected = entropy(p, one_hot) - entropy(p, np.ones(256))
    assert self_uncertainty(torch.tensor(logits)) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("cached", [True, False])
def test_neutral_scale_gives_lerobots_own_actions(folder, tmp_path, cached):
    copy = shutil.copytree(folder, tmp_path / "copy")
    edit_json(copy / "config.json", lambda config: config.update(use_kv_cache=cached))
    policy = load_policy(copy, verify=False)
    episode = play(policy, [SCALE(temperature=0, bound=1)])
    noises = [replan.noise for replan in episode.replans for _ in range(CHUNK)]
    assert not any(episode.traced("scale_rejected")) and len(np.unique(episode.actions[::CHUNK], axis=0)) > 1
    np.testing.assert_array_equal(episode.actions, lerobot_episode(copy, policy, scenes(policy), noises))


def test_the_draws_follow_from_the_episodes_key_alone(fast):
    method, found, drawn = SCALE(temperature=1), state(fast), torch.get_rng_state()
    first, other, again = (play(fast, [method], seed).actions for seed in (0, 1, 0))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other) and not np.array_equal(first, play(fast, []).actions)
    assert state(fast) == found and torch.equal(torch.get_rng_state(), drawn)
    assert identify(method) == identify(SCALE(temperature=1))


def test_a_token_is_drawn_at_the_temperature_that_its_uncertainty_sets(fast, monkeypatch):
    logits, drawn = torch.tensor([3.0, 0.0, -1.0]), []
    monkeypatch.setattr(
        fast, "sample_tokens", lambda _, __, choose, ___: drawn.extend(choose(logits) for _ in range(3000))
    )
    play(fast, [SCALE(temperature=3)], replans=1)
    temperature = 3 * expit(self_uncertainty(logits))
    assert 1.5 < temperature < 2.5
    assert chisquare(np.bincount(drawn), 3000 * softmax(logits.double().numpy() / temperature)).pvalue > 0.01


def test_the_attention_follows_the_last_rise_above_the_earlier_average(fast):
    episode = play(fast, [SCALE()])
    first, second, third, _ = episode.traced("scale_uncertainty")
    rises = [0, 0, second - first, third - (0.8 * first + 0.2 * second)]
    assert episode.traced("scale_attention") == pytest.approx([2 ** math.tanh(0.3 * each) for each in rises])
    assert episode.traced("scale_attention")[2] != pytest.approx(1)


def test_the_attention_temperature_acts_like_smaller_queries_in_the_vision_encoder(fast):
    def first_logits(policy, attention):
        seen = []
        encoding, noise = encode(policy, scenes(policy)[0]), torch.zeros(1, *policy.noise_shape)
        with torch.no_grad():
            policy.sample_tokens(encoding, noise, lambda each: seen.append(each) or 0, attention)
        return seen[0]

    halved = deepcopy(fast)
    for layer in paligemma(halved).model.vision_tower.encoder.layers:
        for weight in layer.self_attn.q_proj.parameters():
            weight.data /= 2
    torch.testing.assert_close(first_logits(fast, 2), first_logits(halved, 1), atol=1e-6, rtol=0)
    assert not torch.allclose(first_logits(fast, 2), first_logits(fast, 1), atol=1e-5, rtol=0)


def test_whole_tokens_give_the_inverse_cosine_transform(fast):
    chunk = written(fast, "Action : #z #Â #Ģ #xx |")
    np.testing.assert_allclose(chunk[0], idct([[2, 8], [0, 0]], axis=0, norm="ortho"), atol=1e-6)


def test_a_checkpoint_that_executes_part_of_its_chunk_is_decoded_whole(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    edit_json(copy / "config.json", lambda config: config.update(n_action_steps=1))
    chunk = written(load_policy(copy), "Action : #z #Â #Ģ #xx |")
    np.testing.assert_allclose(chunk[0], idct([[2, 8], [0, 0]], axis=0, norm="ortho"), atol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("Action : #z #z #z |", id="too few"),
        pytest.param("Action : #z #z #z #xx |", id="too many"),
        pytest.param("Action : #z #Â #xx |", id="half a character"),
        pytest.param("Action : #z cube #z #xx |", id="a word"),
        pytest.param("cube : #z #z #xx |", id="no opening"),
        pytest.param("Action :" + " #z" * 8, id="no end"),
    ],
)
def test_tokens_that_spell_no_whole_chunk_give_none(fast, text):
    assert written(fast, text) is None


@pytest.mark.parametrize("codes", ["#z #z #z", "#z #z #z #xx", "#z #Â #xx", "#z cube #z #xx"])
def test_an_arm_holds_for_a_broken_chunk_and_then_goes_on(fast, codes):
    first, *later = scenes(fast, 8)
    cameras = {name: list(frame.shape) for name, frame in first.frames.items()}
    limits = replace(ROBOT.limits, step=[9] * 2, lead=[0] * 2, low=[-9] * 2, high=[9] * 2)
    robot = Robot(20, dict(fast.cameras), cameras, NAMES, ["x", "y"], Actuation([0, 1], {}), limits)
    safe = SafeController(fast, CHUNK, [], robot, hold=())
    with dictating(fast, f"Action : {codes} |"):
        assert not safe.act(first).any() and safe.holding == "an action is not finite"
    assert not safe.act(later[0]).any()
    with dictating(fast, "Action : #z #z #xx |"):
        assert safe.act(later[1]).all() and safe.holding is None
    safe.controller.close()
    with dictating(fast, f"Action : {codes} |"):
        assert np.isfinite(play(fast, [], replans=1).actions).all()  # As in `lerobot-eval`.


def test_a_rejected_chunk_is_replaced_by_the_policys_own(fast):
    episode, frozen = play(fast, [SCALE(temperature=10)], replans=8), play(fast, [], replans=8)
    rejected = np.repeat(episode.traced("scale_rejected"), CHUNK)
    assert rejected.any() and np.abs(episode.actions).max() < 12
    np.testing.assert_array_equal(episode.actions[rejected], frozen.actions[rejected])


def test_text_that_lerobot_refuses_is_explained(fast):
    silenced = paligemma(fast).lm_head.register_forward_hook(lambda head, inputs, logits: 0 * logits)
    with silenced, pytest.raises(InputError, match="validate_action_token_prefix"):
        play(fast, [SCALE()])


def test_the_policy_is_restored_after_an_exception(fast):
    found, encoding = state(fast), encode(fast, scenes(fast)[0])
    with pytest.raises(ZeroDivisionError):
        fast.sample_tokens(encoding, torch.zeros(1, *fast.noise_shape), lambda logits: 1 // 0, 2)
    assert state(fast) == found


def test_it_runs_under_autocast(fast):
    assert not all(play(fast, [SCALE()], autocast=True).traced("scale_rejected"))


def test_a_policy_without_action_tokens_is_refused(folder):
    assert "action_tokens" in describe_policy(folder).capabilities
    with pytest.raises(InputError, match="SCALE needs the capability 'action_tokens'"):
        Controller(load_policy("tabletop"), 4, [SCALE()])


@pytest.fixture(scope="module")
def demonstrations(tmp_path_factory):
    root, sizes = tmp_path_factory.mktemp("demonstrations"), {"state_dim": 4, "action_dim": WIDTH}
    return [tiny_dataset(root / str(seed), lengths=[6], seed=seed, **sizes) for seed in (0, 1)]


def adapt(recipe, folder, cwd, *more):
    short = ("trainer.max_steps=2", "trainer.batch_size=2", "trainer.accumulate_grad_batches=1")
    run_command("fit", f"recipe={recipe}", f"policy={folder}", *short, *more, "output=run", cwd=cwd)
    return cwd / "run/policy"


def weights(folder):
    return load_file(folder / "model.safetensors")


def test_dart_adapts_it_and_lerobot_runs_the_result(folder, demonstrations, tmp_path):
    merged = adapt("dart", folder, tmp_path, f"data={demonstrations[0]}", f"target={demonstrations[1]}")
    source, target = (weights(tmp_path / "run" / domain / "policy") for domain in ("source", "target"))
    base, policy = weights(folder), load_policy(merged)
    expected = domain_arithmetic(base, source, target)
    torch.testing.assert_close(dict(policy.lerobot.state_dict()), expected, atol=0, rtol=0)
    moved = [name for name in base if not torch.equal(base[name], expected[name])]
    assert all(any(part in name for name in moved) for part in ("vision_tower", "language_model", "lm_head"))
    np.testing.assert_array_equal(*both_episodes(merged, policy, 4, CHUNK))
    arguments = (f"base={folder}", f"vectors={merged}", "components=[vision]", "output=vision")
    run_command("merge", *arguments, cwd=tmp_path)
    assert not all(play(load_policy(tmp_path / "vision"), [SCALE()]).traced("scale_rejected"))


@pytest.mark.slow
def test_fla_moves_its_vision_encoder_alone(folder, demonstrations, tmp_path):
    base, tuned = weights(folder), weights(adapt("fla", folder, tmp_path, f"target={demonstrations[1]}"))
    moved = [name for name in base if not torch.equal(base[name], tuned[name])]
    assert moved and all("vision_tower" in name or "projector" in name for name in moved)


@pytest.mark.slow
def test_evaluate_compares_it_with_frozen(folder, tmp_path):
    data = tiny_dataset(tmp_path / "data", state_dim=4, action_dim=WIDTH)
    arguments = (f"policy={folder}", f"data={data}", "methods=[frozen,scale]", "faults=[clean,fog]")
    assert "scale" in run_command("evaluate", *arguments, "output=run", cwd=tmp_path).stdout
