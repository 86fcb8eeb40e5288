"""The benchmarks that the manual's walk leaves out run at small size. Nothing here asserts a speed."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.commands import read_rows, run_command

ROOT = Path(__file__).parents[1]


def printed_by(name, *arguments):
    command = [sys.executable, f"benchmarks/{name}.py", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_anchors_pool_holds_only_the_costly_faults(capsys):
    from benchmarks import anchor

    solved = {
        "frozen": {"clean": 100, "mild": 91, "edge": 90, "harsh": 10},
        "salt": {"mild": 0, "edge": 90, "harsh": 30},
        "anchor": {"mild": 0, "edge": 100, "harsh": 70},
    }
    cells = {
        (method, fault): (np.arange(100) < count).astype(float)
        for method, counts in solved.items()
        for fault, count in counts.items()
    }
    anchor.print_pool(cells, "All", list(solved), ["mild", "edge", "harsh"], "salt")
    text = capsys.readouterr().out
    assert "2 of 3 cells: edge, harsh" in text
    assert re.search(r"salt +success +60\.0, wins back +20%", text)
    assert re.search(r"anchor +success +85\.0, wins back +70%", text)
    # Half of the states lead by half an episode, so the mean's standard error is 2.5 points.
    # The interval also leaves room for an unseen state with a lead or a lag of a whole episode.
    low, high = re.search(r"anchor - salt: \+25\.0, 99% interval \[(\S+), (\S+)\]", text).groups()
    assert 0 < (25 - 2.576 * 2.5) - float(low) < 3 and 0 < float(high) - (25 + 2.576 * 2.5) < 3


@pytest.mark.slow
def test_anchors_benchmark_makes_its_runs_and_tables(tmp_path, monkeypatch, capsys):
    from benchmarks import anchor

    def in_this_process(command, check):
        name = command[2].removeprefix("vla_robust.")
        small = {"fit": ["trainer.max_steps=2", "demonstrations.episodes=1"], "evaluate": ["workers=0"]}
        run_command(name, *command[3:], *small[name], cwd=ROOT)

    monkeypatch.setattr(anchor, "run", in_this_process)
    monkeypatch.setattr(sys, "argv", ["anchor", "--episodes", "1", "--output", str(tmp_path)])
    monkeypatch.chdir(ROOT)
    anchor.main()
    text = capsys.readouterr().out
    fog = {row["method"]: row["success"] for row in read_rows(tmp_path / "faults") if row["fault"] == "fog:5"}
    (trained,) = (row["success"] for row in read_rows(tmp_path / "trained") if row["fault"] == "fog:5")
    shown = [fog["frozen"], fog["salt"], fog["contrast"], trained, fog["anchor"]]
    assert f"| fog:5 | {' | '.join(str(100 * won) for won in shown)} |" in text
    assert "with Holm's correction over these 15" in text
    assert (tmp_path / "report" / "report.html").exists()


@pytest.mark.slow
def test_darts_benchmark_agrees_with_evaluate(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    from benchmarks import dart

    run_fit = dart.run_fit
    small = {
        "DEMONSTRATED": dart.DEMONSTRATED[:2],
        "SHIFTS": ("view_medium", "long_arm"),
        "EPISODES": 4,
        "FEWER_EPISODES": 4,
        "SIDE_BY_SIDE": 2,
        "OTHER_DEMONSTRATIONS": dart.Recording(episodes=2, seed=1),
        "run_fit": lambda *given, **more: run_fit(*given, **more, trainer={"max_steps": 2}),
    }
    for name, value in small.items():
        monkeypatch.setattr(dart, name, value)
    dart.write_tables(tmp_path)
    assert "4 of 4 episodes end alike." in (tmp_path / "tables.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_merge_benchmark_agrees_with_the_plain_rule(tmp_path, monkeypatch, capsys):
    for library in ("OMP", "OPENBLAS", "MKL"):
        monkeypatch.setenv(f"{library}_NUM_THREADS", "1")
    from benchmarks import merge

    monkeypatch.setattr(merge, "real_shapes", lambda _: {"tall": (48, 16), "wide": (16, 48), "bias": (16,)})
    monkeypatch.setattr(merge, "in_new_process", lambda function, *given: function(*given))
    monkeypatch.setattr(sys, "argv", ["merge", "smolvla", "--scratch", str(tmp_path)])
    merge.main()
    assert "0 of 3 tensors differ by over 1e-3" in capsys.readouterr().out


@pytest.mark.slow
def test_lerobot_eval_takes_the_same_actions_in_the_benchmark():
    assert "bit for bit: 4 of 4" in printed_by("evaluation", "--episodes=4", "--max-steps=10")


@pytest.mark.slow
@pytest.mark.parametrize("storage", [[], ["--video"]])
def test_the_training_benchmark_times_every_command(storage):
    text = printed_by("training", "--batch=2", "--steps=2", "--rounds=1", "--episodes=1", *storage)
    assert f"as {'videos' if storage else 'images'}" in text
    assert len(re.findall(r"^(lerobot-train|blackout|delayed).*\d\)$", text, re.M)) == 5


@pytest.mark.slow
def test_the_gpu_command_runs_its_parts_at_tiny_size(monkeypatch):
    def printed(*arguments):
        command = [sys.executable, "-m", "benchmarks.gpu", *arguments]
        return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert printed() == "PyTorch sees no CUDA device, so nothing was run.\n"
    text = printed("memory", "training", "replan", "--device=cpu", "--tiny", "--large=--quick --cases all:2")
    assert re.findall(r"^## (\w+)", text, re.M) == ["memory", "training", "replan"]
    assert all(part in text for part in ("| GR00T N1.7 |", "| all | `fit` | 2 |", "SALT, an update"))


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["--latency=0.01", "--policy=smolvla --tiny --env=libero"])
def test_the_throughput_benchmark_has_a_row_for_each_layout(policy, monkeypatch, capsys):
    from benchmarks import throughput

    monkeypatch.setattr(sys, "argv", f"throughput 0x0x1 0x1x2 --episodes=2 --steps=9 {policy}".split())
    throughput.main()
    assert re.findall(r"^\| 0 \| (\d) \| (\d) ", capsys.readouterr().out, re.M) == [("0", "1"), ("1", "2")]


@pytest.mark.slow
def test_the_memory_benchmark_sees_the_rows_and_the_worker(tmp_path):
    text = printed_by("memory", "faults=[clean]", "episodes=3", "workers=1", f"output={tmp_path}")
    assert "3 episodes, 1 other processes" in text
