import json

import pytest

from tests.commands import run_command


def test_it_reports_alarms_holds_change_and_latency(exported, recording, tmp_path):
    faults = "faults=[fog@replan:3,blackout_wrist@replan:2,fog@replan:50]"
    settings = [f"export={exported('salt')}", f"data={recording}", faults, "episodes=1", "max_steps=20"]
    printed = run_command("dry_run", *settings, "output=dry", cwd=tmp_path).stdout
    clean, fog, black, late = json.loads((tmp_path / "dry/summary.json").read_text())["faults"].values()

    assert clean["alarms"]["gate_open"]["false"] == clean["holds"]["share"] == 0
    assert fog["alarms"]["gate_open"] == {"false": 0, "after_onset": 1, "median_delay_steps": 0}
    assert black["holds"] == {
        "false": 0,
        "after_onset": 1,
        "median_delay_steps": 0,
        "share": 12 / 20,
        "reasons": ["the wrist camera is black"],
    }
    assert fog["action_change"]["elbow"]["max"] > 0 and late["action_change"]["elbow"] is None
    assert clean["latency"]["period"] == 1 / 20
    assert 0 < clean["latency"]["replan_median"] <= clean["latency"]["longest"]
    assert "gate_open" in printed and "control period of 50.0 ms" in printed


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("faults=light", "changes the scene"),
        ("faults=fog@closure", "waits for the gripper"),
        ("export=tabletop", "has no export.json"),
    ],
)
def test_what_a_recording_cannot_show_is_refused(exported, recording, setting, message, tmp_path):
    settings = [f"export={exported('frozen')}", f"data={recording}", setting]
    assert message in run_command("dry_run", *settings, cwd=tmp_path, status=2).stderr


def test_a_recording_of_another_robot_is_refused(recording, tmp_path):
    run_command("export", "output=delta", cwd=tmp_path)
    assert (
        "state=" in run_command("dry_run", "export=delta", f"data={recording}", cwd=tmp_path, status=2).stderr
    )
