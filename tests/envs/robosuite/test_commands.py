from dataclasses import replace

import pytest

from tests.commands import read_rows
from vla_robust import run_benchmark, run_fit
from vla_robust.envs.robosuite.config import RobosuiteConfig
from vla_robust.errors import InputError


def test_a_policy_with_another_state_is_told_of_its_parts(tmp_path):
    with pytest.raises(InputError, match=r"has 8 entries.* has 9.*env\.state.*eef_axis_angle \(3\)"):
        run_benchmark("libero_object", "robosuite", output=tmp_path)


@pytest.mark.parametrize(
    ("settings", "parts"),
    [
        ({"robot": "UR5e"}, "eef_quat, gripper_qpos"),
        ({"robot": "UR5e", "gripper": "PandaGripper"}, "eef_quat"),
        ({"robot": "Sawyer"}, "gripper_qpos"),
        ({"robot": "IIWA", "state": ["eef_axis_angle", "robot0_joint_pos"]}, "joint_pos"),
    ],
)
def test_dart_refuses_two_robots_whose_states_differ(tmp_path, settings, parts):
    with pytest.raises(InputError, match=f"other values of {parts} for one pose"):
        run_fit("dart", env=RobosuiteConfig(**settings), one_shot={"source_arm": "Panda"}, output=tmp_path)


@pytest.mark.slow
def test_the_robosuite_benchmark_trains_adapts_and_prints_its_tables(tmp_path, monkeypatch, capsys):
    from benchmarks import robosuite_tasks as benchmark

    def short_fit(*given, trainer=None, **settings):
        run_fit(*given, trainer={"max_steps": 1, "batch_size": 2}, **settings)

    def short_run(policy, env, *given, **settings):
        run_benchmark(policy, replace(env, max_steps=8), *given, **settings)

    small = {"run_fit": short_fit, "run_benchmark": short_run, "DEMONSTRATIONS": {"Can": 1, "Stack": 1}}
    for name, value in small.items():
        monkeypatch.setattr(benchmark, name, value)
    benchmark.ensembles(tmp_path, 1)
    benchmark.dart(tmp_path, 1)
    printed = capsys.readouterr().out
    assert "| Median − mean | 1 |" in printed and "| dart − one_shot | 1 |" in printed
    (row,) = read_rows(tmp_path / "panda")
    assert row["indicators"]["episode"]["joint_speed"] is not None
    source, target = (tmp_path / "dart_0/demonstrations" / domain for domain in ("source", "target"))
    assert (source / "meta/stats.json").read_bytes() != (target / "meta/stats.json").read_bytes()
