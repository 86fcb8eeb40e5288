"""The benchmarks that the manual's walk leaves out run at small size. Nothing here asserts a speed."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def printed_by(name, *arguments):
    command = [sys.executable, f"benchmarks/{name}.py", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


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


def test_the_gpu_commands_limits_add_up_to_under_ten_minutes():
    from benchmarks import gpu

    assert gpu.START + sum(gpu.SECONDS[part] for part in gpu.PARTS if part != "compiled") < 600


@pytest.mark.slow
def test_the_gpu_command_runs_its_parts_at_tiny_size(monkeypatch):
    def printed(*arguments):
        command = [sys.executable, "-m", "benchmarks.gpu", *arguments]
        return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert printed() == "PyTorch sees no CUDA device, so nothing was run.\n"
    text = printed(
        "memory",
        "training",
        "replan",
        "--device=cpu",
        "--tiny",
        "--limit=240",
        "--large=--quick --cases all:2",
    )
    assert re.findall(r"^## (\w+)", text, re.M) == ["memory", "training", "replan"]
    assert all(part in text for part in ("| GR00T N1.7 |", "| all | `fit` | 2 |", "SALT, an update"))


@pytest.mark.slow
def test_the_peak_on_a_cpu_is_the_weights_and_the_blocks_that_exist_together():
    import torch

    from benchmarks.large import CpuPeak

    meter, tenth = CpuPeak(), 25_000_000
    meter.on_train_start(None, torch.nn.ParameterList([torch.empty(tenth)]))
    kept = torch.empty(2 * tenth)
    torch.empty(4 * tenth)
    torch.empty_like(kept)
    assert meter.read()[0] == "0.7"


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
