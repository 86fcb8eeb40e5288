"""The commands, run as users run them."""

import json
import signal
import subprocess
import time

import pytest

from tests.commands import command_line, read_rows, run_command, snapshot
from tests.tiny_policies import tiny_dataset, tiny_pocket
from vla_robust import run_benchmark
from vla_robust.policies import describe_policy

SMALL_FIT = [
    "demonstrations.episodes=2",
    "trainer.max_steps=3",
    "trainer.batch_size=8",
    "evaluation.episodes=2",
]
OUTPUT = "résultats (1)"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    arguments = ["recipe=blackout", *SMALL_FIT, "evaluation.workers=0", "logger=wandb", f"output={OUTPUT}"]
    return folder / OUTPUT, arguments, run_command("fit", *arguments, cwd=folder).stdout


def test_fit_trains_exports_and_compares_with_the_start(fitted):
    output, _, printed = fitted
    policies = json.loads((output / "evaluation/manifest.json").read_text())["settings"]["policies"]
    assert {label: policy["hash"] for label, policy in policies.items()} == {
        "before": describe_policy(None).hash,
        "after": describe_policy(output / "policy").hash,
    }
    assert policies["before"] != policies["after"]
    assert len(read_rows(output / "evaluation")) == 2 * 3 * 2
    assert "train/loss" in next(output.glob("logs/*/metrics.csv")).read_text()
    for text in (
        "What trains",
        "20% of the samples",
        "blackout_scene",
        f"Policy: {OUTPUT}/policy",
        "report.html",
    ):
        assert text in printed
    assert [path.name for path in output.parent.iterdir()] == [OUTPUT]


def test_the_same_fit_again_changes_no_result_and_keeps_its_wandb_run(fitted):
    output, arguments, _ = fitted
    before = snapshot(output / "policy"), read_rows(output / "evaluation")
    assert "12 are stored already" in run_command("fit", *arguments, cwd=output.parent).stdout
    assert (snapshot(output / "policy"), read_rows(output / "evaluation")) == before
    logs = sorted(output.glob("wandb/offline-run-*/*.wandb"))
    assert len(logs) == 2 and logs[0].name == logs[1].name
    for logged in (b"train/loss", b"report/success", b"probability"):
        assert logged in logs[0].read_bytes()


def test_another_fit_never_overwrites_the_folder(fitted):
    output, arguments, _ = fitted
    before = snapshot(output)
    error = run_command("fit", "recipe=finetune", *arguments[1:], cwd=output.parent, status=2).stderr
    assert "blackout.probability is 0.2 there and 0.0 here" in error
    assert snapshot(output) == before


def test_report_joins_a_fit_and_an_evaluation(fitted, tmp_path):
    run_benchmark("tabletop_early", faults=["clean"], episodes=2, output=tmp_path / "early")
    printed = run_command("report", f"runs=[{fitted[0]},early]", "output=both", cwd=tmp_path).stdout
    summary = json.loads((tmp_path / "both/summary.json").read_text())
    assert {cell["arm"] for cell in summary["cells"]} == {"before", "after", "tabletop_early"}
    assert "both/report.html" in printed


def test_a_real_arms_policy_trains_without_a_simulator(tmp_path):
    arm = {"state_dim": 6, "action_dim": 6}
    given = [
        f"policy={tiny_pocket(tmp_path / 'arm', **arm)}",
        f"data={tiny_dataset(tmp_path / 'data', **arm)}",
    ]
    printed = run_command(
        "fit", "recipe=blackout", *given, "trainer.max_steps=2", "output=run", cwd=tmp_path
    ).stdout
    assert "are held out of the training" in printed and "Shift" in printed
    assert describe_policy(tmp_path / "run/policy").action_dim == 6


def test_a_killed_evaluation_resumes_to_the_rows_of_an_unbroken_one(tmp_path):
    arguments = ["faults=[clean,lights_off]", "episodes=5", "workers=1", "clips=0", "output=killed"]
    rows = tmp_path / "killed/episodes.jsonl"
    with subprocess.Popen(command_line("evaluate", *arguments), cwd=tmp_path) as process:
        while not (rows.exists() and rows.read_text().count("\n") >= 2):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    assert rows.read_text().count("\n") < 10
    run_command("evaluate", *arguments, "workers=0", cwd=tmp_path)
    run_benchmark(faults=["clean", "lights_off"], episodes=5, output=tmp_path / "unbroken")
    assert read_rows(tmp_path / "killed") == read_rows(tmp_path / "unbroken")


def test_each_job_of_a_sweep_gets_a_folder_under_the_output(tmp_path):
    small = ["faults=[clean]", "episodes=1", "env.max_steps=4", "workers=0", "output=sweep"]
    run_command("evaluate", "-m", "seed=0,1", *small, cwd=tmp_path)
    assert sorted(read_rows(folder)[0]["seed"] for folder in (tmp_path / "sweep").iterdir()) == [0, 1]


def test_fit_refuses_a_bad_setting_before_it_records(tmp_path, monkeypatch):
    monkeypatch.setenv("VLA_ROBUST_CACHE", str(tmp_path / "cache"))
    error = run_command("fit", "recipe=blackout", "blackout.cameras=[writs]", cwd=tmp_path, status=2).stderr
    assert "Did you mean 'wrist'" in error
    assert not list(tmp_path.iterdir())
