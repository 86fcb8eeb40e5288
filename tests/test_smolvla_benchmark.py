"""The stages of the SmolVLA benchmark, on the built-in policy, since SmolVLA's backbone is a download."""

import shutil
import sys

import pytest

from benchmarks import smolvla
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.policies.checkpoint.sources import find_policy


@pytest.mark.slow
def test_every_stage_of_the_smolvla_benchmark_has_its_row(tmp_path, monkeypatch, capsys):
    shutil.copytree(find_policy("tabletop"), tmp_path / "policy")
    shutil.copytree(find_policy("tabletop_early"), tmp_path / "early")
    run_benchmark, run_fit = smolvla.run_benchmark, smolvla.run_fit
    short = {"episodes": 1, "env": TabletopConfig(["green_on_mat"], max_steps=48)}
    brief = {"trainer": {"max_steps": 2, "batch_size": 2}, "demonstrations": {"episodes": 1}}
    monkeypatch.setattr(
        smolvla, "run_benchmark", lambda *given, **more: run_benchmark(*given, **more | short)
    )
    monkeypatch.setattr(smolvla, "run_fit", lambda *given, **more: run_fit(*given, **more | brief))
    monkeypatch.setattr(smolvla, "CORRUPTIONS", ("fog",))
    monkeypatch.setattr(smolvla, "severity", lambda root, name: 5)
    monkeypatch.setattr(sys, "argv", ["benchmark", "--output", str(tmp_path)])
    smolvla.main()
    text = capsys.readouterr().out
    methods = ("salt", "salt_wide", "self_training", "bid", "actmad", "restore", "salt_reset", "blackout")
    merges = ("dart", "retain", "ties", "iso_c", "resm")
    for label in (*methods, *merges, "dart_slow", "dart_fixed_vision", "one_shot", "fla", "blackout_vlm"):
        assert f"| `{label}` | " in text
    assert "Distance to the clean chunk, 1 episodes" in text and "| widest_clean_input | " in text
