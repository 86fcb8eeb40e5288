"""A run that grows gives the rows of a fresh one, and no command loses or mixes the stored ones."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from tests.commands import read_rows, run_command, snapshot
from vla_robust import run_benchmark
from vla_robust.control import Method
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.errors import InputError
from vla_robust.evaluation import growth
from vla_robust.policies import describe_policy
from vla_robust.records.store import Store

BRIEF = {"env": TabletopConfig(tasks=["red_on_tray", "green_on_mat"], max_steps=8), "clips": 0}
SMALL = BRIEF | {
    "policy": ["tabletop"],
    "methods": ["mean_embedding"],
    "faults": ["blackout_wrist"],
    "episodes": 1,
}
LARGE = BRIEF | {
    "policy": ["tabletop", "tabletop_early"],
    "methods": ["frozen", "mean_embedding", "actmad"],
    "faults": ["clean", "fog", "blackout_wrist"],
    "episodes": 2,
}
COMMAND = "evaluate", "env.max_steps=4", "workers=0", "clips=0"


class KilledError(Exception):
    pass


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("growth")
    run_benchmark(**SMALL, output=folder / "small")
    run_benchmark(**LARGE, output=folder / "fresh")
    return folder


@pytest.fixture
def small(stored, tmp_path):
    return shutil.copytree(stored / "small", tmp_path / "run")


def comparable(folder):
    summary, manifest = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("summary", "manifest")
    )
    figures = {name: summary[name] for name in ("baseline", "cells", "gains", "pooled", "costs", "traces")}
    return read_rows(folder), figures, manifest


@pytest.mark.parametrize(
    "kill",
    [
        "after five rows",
        *(pytest.param(each, marks=pytest.mark.slow) for each in (None, "before the manifest")),
    ],
)
def test_a_grown_run_equals_a_fresh_one(stored, small, monkeypatch, kill):
    began, append, appended = (small / "episodes.jsonl").read_text(), Store.append, []

    def die(*_):
        raise KilledError

    def counted(store, row):
        append(store, row)
        appended.append(row)
        if kill == "after five rows" and len(appended) == 5:
            die()

    monkeypatch.setattr(Store, "append", counted)
    if kill:
        with monkeypatch.context() as patch, pytest.raises(KilledError):
            if kill == "before the manifest":
                patch.setattr(growth, "write_json", die)
            run_benchmark(**LARGE, output=small)
    run_benchmark(**LARGE, output=small)
    assert len(appended) == 2 * 3 * 3 * 2 - 1
    assert (small / "episodes.jsonl").read_text().startswith(began)
    assert comparable(small) == comparable(stored / "fresh")
    for file in (stored / "fresh/calibrations").iterdir():
        torch.testing.assert_close(
            load_file(small / "calibrations" / file.name), load_file(file), rtol=0, atol=0
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"episodes": 1}, "some of its 2 episodes are not among this command's 1"),
        ({"faults": ["clean", "fog", "freeze_wrist"]}, "rows of the faults blackout_wrist"),
        ({"methods": ["frozen", "actmad"]}, "rows of the methods mean_embedding"),
        ({"episodes": 4, "severity": 3}, "faults.fog"),
        ({"episodes": 4, "first_state": 1}, "first_state"),
        ({"policy": ["tabletop_early", "tabletop"]}, "unless `reference` is set"),
    ],
)
def test_a_command_that_would_lose_or_mix_rows_changes_nothing(stored, change, message):
    before = snapshot(stored / "fresh")
    with pytest.raises(InputError, match=message):
        run_benchmark(**LARGE | change, output=stored / "fresh")
    assert snapshot(stored / "fresh") == before


def test_a_growth_that_failed_can_be_taken_back(stored, small):
    class Broken(Method):
        def on_action(self, controller, action):
            raise KilledError

    with pytest.raises(KilledError):
        run_benchmark(**SMALL | {"methods": [Broken(), "mean_embedding", "actmad"]}, output=small)
    run_benchmark(**SMALL, output=small)
    assert comparable(small) == comparable(stored / "small")


def test_without_an_output_the_largest_part_grows_and_another_run_goes_beside_it(tmp_path):
    def run(*settings):
        return run_command(*COMMAND, *settings, cwd=tmp_path).stdout

    run("faults=[clean]", "episodes=1")
    assert "1 are stored already" in run("faults=[clean,light]", "episodes=2", "labels.light=Blue (50%), $x$")
    assert "4 are stored already" in (printed := run("faults=[clean,light]", "episodes=2"))
    assert "Blue" not in printed and len(list((tmp_path / "outputs").iterdir())) == 1
    assert "0 are stored already" in run("faults=[clean]", "episodes=2", "seed=1")
    assert len(list((tmp_path / "outputs").iterdir())) == 2
    run("faults=[clean]", "episodes=1", "seed=2", "output=outputs/evaluate-paper")
    assert "0 are stored already" in run("faults=[clean]", "episodes=2", "seed=2")


def test_a_policy_keeps_its_label_when_a_namesake_joins(tmp_path):
    first, second = (
        shutil.copytree(describe_policy(name).folder, tmp_path / name / "best")
        for name in ("tabletop", "tabletop_early")
    )
    for policies in ([first], [first, second], [first, second]):
        run_benchmark(policies, **BRIEF, faults=["clean"], episodes=1, output=tmp_path / "run")
    assert [row["policy"] for row in read_rows(tmp_path / "run")] == ["best", "tabletop_early/best"]


def test_labels_are_free_text_on_the_command_line(tmp_path):
    labels = "labels.fog:2+light@start=It's ${x}, [a] & (b)", "labels.frozen=π0 50%", "labels.fog=Fog"
    run_command(
        *COMMAND, "faults=[fog:2+light@start,fog:1..2]", "episodes=1", *labels, "output=run", cwd=tmp_path
    )
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert [fault["label"] for fault in summary["faults"]] == ["It's ${x}, [a] & (b)", "Fog:1", "Fog:2"]
    assert summary["baseline"] == "tabletop/π0 50%"
    assert "Did you mean 'frozen'" in run_command(*COMMAND, "labels.frozn=A", cwd=tmp_path, status=2).stderr
