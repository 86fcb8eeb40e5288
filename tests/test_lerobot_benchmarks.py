"""The benchmarks that train LeRobot's own policies and evaluate them."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lerobot.policies.diffusion.modeling_diffusion import DiffusionPolicy

from benchmarks.lerobot_policies import print_table


def rows(solved, states=range(40)):
    return {state: {"success": state < solved, "progress": 1 if state < solved else 0.5} for state in states}


def test_a_line_compares_only_the_states_that_all_of_its_cells_have(capsys):
    cells = {("frozen", "fog"): rows(2), ("anchor", "fog"): rows(18, range(20))}
    cells |= {("frozen", "blur"): rows(10), ("anchor", "blur"): rows(11)}
    print_table("Title", cells, ["frozen", "anchor", "restore"])
    *_, fog, blur = capsys.readouterr().out.splitlines()
    assert fog.startswith("| `fog` | 20 | 10 (55) | 90 (95) +80 [") and "↑" in fog
    assert blur.startswith("| `blur` | 40 | 25 (62) | 28 (64) +2 [") and "↑" not in blur


def test_a_single_variant_is_compared_with_clean(capsys):
    print_table("Title", {("frozen", "clean"): rows(40), ("frozen", "fog"): rows(10)}, ["frozen"])
    *_, clean, fog = capsys.readouterr().out.splitlines()
    assert clean == "| `clean` | 40 | 100 (100) |"
    assert "25 (62) -75 [" in fog and "↓" in fog


@pytest.mark.slow
def test_a_policy_from_lerobot_train_opens_in_lerobot_and_trains_on(tmp_path):
    def printed_by(name, *arguments):
        command = [sys.executable, f"benchmarks/{name}.py", *arguments]
        done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    small = ["--episodes", "1", "--steps", "2", "--batch", "2", "--workers", "0"]
    assert "after 2 steps" in printed_by("lerobot_training", "diffusion", tmp_path, *small)
    halved, whole = (
        DiffusionPolicy.from_pretrained(tmp_path / folder).state_dict()
        for folder in ("diffusion", "diffusion_training/checkpoints/last/pretrained_model_ema")
    )
    torch.testing.assert_close(halved, whole, rtol=1e-3, atol=1e-6)
    table = printed_by(
        "lerobot_policies", tmp_path, *["--parts", "diffusion_blackout", "--demonstrations", "1"], *small
    )
    assert "| `blackout_scene` | 1 | 0 (" in table
