"""The attacks against real policies."""

import numpy as np
import pytest
import torch

from tests.commands import read_rows, run_command
from tests.tiny_policies import FAMILIES, tabletop_policy, tiny_dataset
from vla_robust import run_benchmark
from vla_robust.control import Controller
from vla_robust.control.history import History
from vla_robust.control.replan import distance, policy_inputs
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.evaluation.episodes.adversary import Attack, run_attacks
from vla_robust.faults import make_faults
from vla_robust.faults.attacks import read_patch
from vla_robust.policies import load_policy
from vla_robust.policies.adversarial_patch import optimise_patch, paste


@pytest.fixture(scope="module")
def pocket():
    return load_policy("tabletop")


@pytest.fixture(scope="module")
def seen(tabletop):
    return tabletop.reset("red_on_tray", 0, 0)


def under(policy, fault, seen):
    """What the policy saw, and its chunk."""
    with Controller(policy, 4) as controller, torch.inference_mode():
        controller.reset(0)
        seen = History(policy.history).complete(seen)
        run = make_faults([fault])[0].start((0,), 4)
        shown = Attack(controller, run, seen, 0).shown() if run.attacks(0) else seen
        controller.act(shown)
        return shown, controller.replan.chunk


def test_pgd_moves_the_chunk_far_more_than_noise_of_its_size(pocket, seen):
    (_, clean), (_, noisy), (shown, chunk) = (
        under(pocket, fault, seen) for fault in ("clean", "pgd:0", "pgd:20")
    )
    assert distance(chunk, clean) > 5 * distance(noisy, clean)
    assert all(np.abs(shown.frames[role] - seen.frames[role].astype(int)).max() == 7 for role in seen.frames)
    assert all(weight.grad is None for weight in pocket.parameters())


@pytest.mark.parametrize("family", [*FAMILIES[1:], "act", "diffusion"])
def test_the_gradient_reaches_each_familys_pixels(family, seen, tmp_path):
    policy = load_policy(tabletop_policy(family, tmp_path / "policy"))
    start, end = (under(policy, f"pgd_wrist:{iterations}", seen)[0] for iterations in (0, 1))
    assert (start.frames["wrist"] != end.frames["wrist"]).mean() > 0.5
    np.testing.assert_array_equal(end.frames["scene"], seen.frames["scene"])


def test_an_attack_in_a_batch_is_its_own_whoever_shares_the_batch(pocket, tabletop):
    scenes = [tabletop.reset("red_on_tray", state, 0).copy() for state in range(3)]

    def wrist_frames(states, batch):
        with Controller(pocket, 4) as controller:
            controller.reset(0)
            runs = {state: make_faults(["pgd:3"])[0].start((state,), 4) for state in states}
            attacks = [Attack(controller, run, scenes[state], 0) for state, run in runs.items()]
            run_attacks(attacks, batch)
            return [attack.shown().frames["wrist"] for attack in attacks]

    together = wrist_frames([0, 1, 2], 4)
    np.testing.assert_array_equal(wrist_frames([1], 4)[0], together[1])
    assert (wrist_frames([1], 1)[0] == together[1]).mean() > 0.99


def test_an_optimised_patch_harms_more_than_a_random_one(pocket, seen):
    def draw(count, rng):
        frames, state, instructions = policy_inputs(pocket, seen)
        return (
            {role: each.repeat(count, 1, 1, 1) for role, each in frames.items()},
            state.repeat(count, 1),
            instructions * count,
        )

    @torch.no_grad()
    def shift(pixels):
        (frames, *rest), noise = draw(32, None), torch.zeros(32, 16, 4)
        patched = paste(frames, torch.tensor(pixels).permute(2, 0, 1) / 255, frames, np.random.default_rng(1))
        return distance(*(pocket.sample(pocket.encode(each, *rest), noise) for each in (frames, patched)))

    random, optimised = (
        optimise_patch(pocket, draw, seen.frames, n, 0.05, np.random.default_rng(0)) for n in (0, 40)
    )
    assert shift(optimised) > 2 * shift(random)


def test_a_run_keeps_its_patch_and_a_bias_ends_with_its_episode(tmp_path):
    env, faults = TabletopConfig(max_steps=8), ["action_bias", "patch:2", "clean"]
    run_benchmark(env=env, faults=faults, episodes=1, clips=0, output=tmp_path / "all")
    run_benchmark(env=env, faults=["clean"], episodes=1, clips=0, output=tmp_path / "clean")
    (patch,), rows = (tmp_path / "all/patches").iterdir(), read_rows(tmp_path / "all")
    assert len({repr(row["indicators"]) for row in rows}) == 3 and rows[1] == read_rows(tmp_path / "clean")[0]
    given = {"label": "patch:2", "fault": "patch", "options": {"image": patch}}
    run_benchmark(env=env, faults=[given], episodes=1, clips=0, output=tmp_path / "given")
    assert read_rows(tmp_path / "given") == rows[2:]


def test_the_defence_trains_the_encoder_alone_toward_the_clean_embeddings(pocket, seen, tmp_path):
    data = tiny_dataset(tmp_path / "data", state_dim=4, action_dim=4)
    short = (
        "trainer.max_steps=8",
        "trainer.batch_size=8",
        "patch.iterations=2",
        "patch.weight=1e6",
        "evaluate=false",
    )
    with pytest.warns(UserWarning, match="typically"):
        run_command("fit", "recipe=patch_defence", f"data={data}", *short, "output=run", cwd=tmp_path)
    defended, patch = load_policy(tmp_path / "run/policy"), read_patch(tmp_path / "run/patch.png")
    pairs = zip(pocket.lerobot.named_parameters(), defended.parameters(), strict=True)
    assert {name.split(".")[1] for (name, old), new in pairs if not torch.equal(old, new)} == {"vision"}

    @torch.no_grad()
    def drift(policy):
        frames, *rest = policy_inputs(policy, seen)
        patched = paste(frames, torch.tensor(patch).permute(2, 0, 1) / 255, frames, np.random.default_rng(0))
        clean, attacked = (policy.encode(each, *rest).tokens for each in (frames, patched))
        return sum((clean[role] - attacked[role]).square().mean() for role in frames)

    assert drift(defended) < drift(pocket)
