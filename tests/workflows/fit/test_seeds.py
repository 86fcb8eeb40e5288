"""`fit` over several training seeds."""

import json

import pytest

from tests.commands import read_rows, run_command
from tests.tiny_policies import tiny_dataset, tiny_pocket

TINY = ("recipe=blackout", "trainer.max_steps=1", "trainer.batch_size=2", "trainer.workers=0")
TINY += ("demonstrations.episodes=1", "faults=[fog]", "evaluation.episodes=1", "evaluation.workers=0")
TINY += ("evaluation.clips=0", "output=run")


def arms(folder):
    summary = json.loads((folder / "summary.json").read_text())
    assert [gain["success"]["pairs"] for gain in summary["gains"]] == [len(summary["arms"][1]["seeds"])]
    return [(arm["label"], arm["seeds"]) for arm in summary["arms"]]


def test_seeds_that_are_compared_on_held_out_episodes_are_one_recipe(tmp_path):
    data, policy = tiny_dataset(tmp_path / "data", lengths=(20,) * 4), tiny_pocket(tmp_path / "policy")
    given = *TINY[:4], f"data={data}", f"policy={policy}", "faults=[fog]", "evaluation.frames=2", "output=run"
    run_command("fit", *given, "seeds=[0,1]", cwd=tmp_path)
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert [(arm["label"], arm["seeds"]) for arm in summary["arms"]] == [
        ("before", []),
        ("blackout", ["0", "1"]),
    ]


@pytest.mark.slow
def test_seeds_give_one_report_and_a_further_seed_trains_alone(tmp_path):
    run = tmp_path / "run"
    run_command("fit", *TINY, "seeds=[0,1]", cwd=tmp_path)
    weights = [run / f"seed-{seed}/policy/model.safetensors" for seed in range(2)]
    times = [file.stat().st_mtime_ns for file in weights]
    assert weights[0].read_bytes() != weights[1].read_bytes()
    assert arms(run) == [("before", []), ("blackout", ["0", "1"])]
    printed = run_command(
        "fit", *TINY, "seeds=[0,1,7]", "evaluation.labels.blackout=Ours", cwd=tmp_path
    ).stdout
    assert "variation between 3 training seeds" in printed
    assert arms(run) == [("before", []), ("Ours", ["0", "1", "7"])]
    assert [file.stat().st_mtime_ns for file in weights] == times
    assert [row["policy"] for row in read_rows(run / "seed-7/evaluation")] == ["after"]
    run_command("report", "runs=[run]", "labels.before=Base", cwd=tmp_path)
    assert [label for label, _ in arms(run)] == ["Base", "Ours"]


@pytest.mark.slow
def test_a_sweep_over_the_seed_ends_in_one_report(tmp_path):
    run_command("fit", "-m", *TINY, "seed=0,1", cwd=tmp_path)
    (report,) = tmp_path.glob("run/report-*")
    assert arms(report) == [("before", []), ("blackout", ["0", "1"])]


@pytest.mark.parametrize(
    ("given", "message"),
    [("seeds=[1,1]", "each once"), ("seeds=[0,1] seed=2", "neither `seed`")],
)
def test_bad_seeds_are_refused_before_any_training(tmp_path, given, message):
    assert message in run_command("fit", *TINY, *given.split(), cwd=tmp_path, status=2).stderr
    assert not list(tmp_path.iterdir())
