"""The rows against a plain loop over every step, which shares, batches and skips nothing."""

from collections import Counter

import numpy as np
import pytest

from tests.commands import read_rows
from tests.tiny_policies import tabletop_policy
from tests.tiny_policies.toy import tiny_toy
from vla_robust import run_benchmark
from vla_robust.callbacks.stacks import make_stacks
from vla_robust.control import Calibration, Controller
from vla_robust.core.observation import Observation
from vla_robust.data.decoding import Camera
from vla_robust.data.source import open_dataset
from vla_robust.evaluation.episodes.padding import padded_size
from vla_robust.evaluation.offline.replayer import Replayer
from vla_robust.evaluation.offline.scale import ActionScale
from vla_robust.faults import make_faults
from vla_robust.policies import Policy, load_policy
from vla_robust.records.runs import load_run, read_traces

E = 4


def plain_actions(policy, dataset, row, method, fault, calibration=None):
    episode, key = dataset.episode(row["episode"]), (0, row["task"], row["episode"])
    course = make_faults([fault], rig=policy.inputs)[0].start(key, E, len(episode), policy.history)
    with Controller(policy, E, *make_stacks([method]).values(), calibration=calibration) as controller:
        controller.reset(*key)
        return np.array(
            [
                controller.act(Observation(seen.state, course.apply(seen.frames, step), seen.instruction))
                for step, seen in enumerate(episode.observations(policy.inputs))
            ]
        )


@pytest.mark.parametrize(
    ("family", "methods", "faults"),
    [
        (
            "pocket",
            ["frozen", "mean_ensemble", "anchor", "mask", "salt_always"],
            ["fog", "freeze_wrist@replan:2"],
        ),
        ("diffusion", ["frozen"], ["delay_wrist:3", "blackout_scene@bursts:1:3"]),
        ("recalls plans", ["frozen"], ["blackout_scene@fraction:0.5"]),
    ],
)
def test_a_spread_of_frames_has_the_shifts_of_a_whole_replay(data, tmp_path, family, methods, faults):
    folder = tiny_toy(tmp_path / "p", family) if " " in family else tabletop_policy(family, tmp_path / "p")
    run_benchmark(folder, None, methods, faults, data=data, episodes=1, frames=3, output=tmp_path / "run")
    policy, dataset, run = load_policy(folder), open_dataset(data), load_run(tmp_path / "run")
    calibration = next((Calibration.open(each, policy) for each in run.folder.glob("calibrations/*")), None)
    units, clean = (
        ActionScale.of_dataset(dataset).units,
        plain_actions(policy, dataset, run.rows[0], "frozen", "clean"),
    )
    for row, traces in zip(run.rows, read_traces(run).values(), strict=True):
        faulty = plain_actions(policy, dataset, row, row["method"], row["fault"], calibration)
        expected = (abs(faulty - clean) / units).reshape(-1, E * 4).mean(axis=1)
        measured = ~np.isnan(traces["action_shift"])
        replans = traces["step"][measured].astype(int) // E
        assert traces["action_shift"][measured] == pytest.approx(expected[replans], abs=2e-4), row["method"]
        assert row["action_shift"] > 0 and (len(replans) <= 4 or "bursts" in row["fault"])


def test_with_every_frame_a_row_is_the_mean_over_the_episode(data, pocket, tmp_path):
    run_benchmark(pocket, data=data, faults=["fog"], episodes=1, frames=1000, output=tmp_path)
    policy, dataset, (row,) = load_policy(pocket), open_dataset(data), read_rows(tmp_path)
    clean, faulty = (plain_actions(policy, dataset, row, "frozen", fault) for fault in ("clean", "fog"))
    units, recorded = ActionScale.of_dataset(dataset).units, dataset.episode(row["episode"]).actions
    found = (
        row["action_shift"],
        row["shift_from_onset"],
        row["action_error"],
        row["reference"]["action_error"],
    )
    differences = faulty - clean, (faulty - clean)[row["onset"] :], faulty - recorded, clean - recorded
    assert found == pytest.approx([(abs(each) / units).mean() for each in differences], abs=2e-4)
    assert row["sampling_spread"] > 0


def test_each_frame_is_decoded_once_and_each_question_asked_once(data, pocket, tmp_path, monkeypatch):
    decoded, batches, stream, sample = Counter(), [], Camera.stream, Policy.sample

    def counted(camera, rows, *more):
        decoded.update((id(camera), row) for row in rows.tolist())
        return stream(camera, rows, *more)

    monkeypatch.setattr(Camera, "stream", counted)
    monkeypatch.setattr(Policy, "sample", lambda *given: batches.append(len(given[2])) or sample(*given))
    monkeypatch.setattr(Replayer, "estimate", lambda *_: (0, 0))
    faults = ["clean", "blackout_each", "fog@start", "delay_wrist:3"]
    run_benchmark(
        pocket, None, ["frozen", "detector"], faults, data=data, episodes=2, frames=4, output=tmp_path
    )
    assert set(decoded.values()) == {1}
    # Five faults, all black and other noise, at four frames of two episodes. The last batches are filled up.
    assert set(batches) == {padded_size(5)} and 5 * len(batches) <= 2 * (7 * 4 + 4)


def test_a_held_arm_stops_and_is_not_taken_for_a_remedy(data, pocket, tmp_path):
    faults, methods = ["clean", "blackout_wrist@replan:2"], ["frozen", "detector", "hold"]
    summary = run_benchmark(
        pocket, None, methods, faults, data=data, data_episodes=[0], frames=99, output=tmp_path
    )
    rows = {(row["method"], row["fault"]): row for row in read_rows(tmp_path)}
    held, dataset = rows["hold", faults[1]], open_dataset(data)
    recorded, units = dataset.episode(0).actions, ActionScale.of_dataset(dataset).units
    clean = plain_actions(load_policy(pocket), dataset, held, "frozen", "clean")
    assert held["shift_from_onset"] == pytest.approx((abs(clean[8:] - recorded[7]) / units).mean(), abs=2e-4)
    assert (held["held"], rows["hold", "clean"]["held"]) == (0.75, 0)
    assert held["alarms"] == {
        "scene_alarm": {"false": False, "delay": None},
        "wrist_alarm": {"false": False, "delay": 0},
    }
    assert [entry["method"] for entry in summary["remedies"]] == ["frozen"]


def test_attacks_run_on_a_recording(data, pocket, tmp_path):
    faults = ["pgd:2", "patch:2", "action_bias"]
    summary = run_benchmark(
        pocket, data=data, faults=faults, episodes=1, frames=2, workers=2, output=tmp_path
    )
    assert [cell["action_shift"] > 0 for cell in summary["cells"]] == [True] * 3
