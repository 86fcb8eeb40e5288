import numpy as np
import pytest

from vla_robust.errors import InputError
from vla_robust.faults import make_faults


def described(entries):
    return [(fault.label, fault.settings()) for fault in make_faults(entries)]


@pytest.mark.parametrize(
    ("sweep", "spelt_out"),
    [
        ("fog:2..4", ["fog:2", "fog:3", "fog:4"]),
        (" Fog_Scene:1..2/ 9@fraction:0.5", [f"fog_scene:{n}@fraction:0.5" for n in (1, 2, 9)]),
        ("action_bias:0.1/0.5", ["action_bias:0.1", "action_bias:0.5"]),
        ("fog:2/8+motion_blur:3", ["fog:2+motion_blur:3", "fog:8+motion_blur:3"]),
        ("fog:2..3+zoom_blur:2/3", ["fog:2+zoom_blur:2", "fog:3+zoom_blur:3"]),
        ({"fault": "fog@start", "severity": "2..3"}, ["fog:2@start", "fog:3@start"]),
        ({"fault": "light+fog@start", "severity": [2, 7]}, ["light+fog:2@start", "light+fog:7@start"]),
        (
            {"fault": "fog:4/6", "label": "haze"},
            [{"fault": f"fog:{n}", "label": f"haze:{n}"} for n in (4, 6)],
        ),
    ],
)
def test_a_sweep_is_its_faults_listed_one_by_one(sweep, spelt_out):
    assert described([sweep]) == described(spelt_out)


def test_a_function_with_a_severity_is_swept():
    def dim(image, rng, severity):
        return image - np.uint8(severity)

    faults = make_faults([{"function": dim, "severity": range(1, 3), "schedule": "start"}], rig=["scene"])
    frames = {"scene": np.full((2, 2, 3), 9, np.uint8)}
    assert [fault.label for fault in faults] == ["dim:1", "dim:2"]
    assert [fault.start((0,), 4).apply(frames, 0)["scene"].max() for fault in faults] == [8, 7]
    assert [fault.settings()["effects"][0]["severity"] for fault in faults] == [1, 2]


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ("fog:8..2", "end of the range '8..2'"),
        ("fog:..4", "start of the range"),
        ("fog:9..11", "severity is '11'"),
        ("fog:2/", "lacks a value"),
        ("fog:2/2", "Two faults have the label 'fog:2'"),
        ("delay_wrist:1..99999999", "from 1 to 100"),
        ("freeze_wrist:1..3", "no severity"),
        ("fog:1..3+zoom_blur:4..6", "move together"),
        ({"fault": "fog", "severity": []}, "lacks a value"),
        ({"fault": "fog:3", "severity": [1, 2]}, "already sets"),
    ],
)
def test_a_bad_sweep_is_refused(sweep, message):
    with pytest.raises(InputError, match=message):
        make_faults([sweep])
