import numpy as np
import pytest

from tests.reporting.synthetic import write_run
from vla_robust.faults import make_faults
from vla_robust.metrics.severity import area, half_point
from vla_robust.metrics.statistics import mean_interval
from vla_robust.records.runs import load_run
from vla_robust.reporting.summary import summarize
from vla_robust.reporting.tables import severity_table


def swept(folder, entries, successes=None, **settings):
    """`successes` gives each fault's, of 40."""
    faults = {fault.label: fault.settings() for fault in make_faults(entries)}
    counts = dict(zip(faults, successes or [40] * len(faults), strict=True))
    settings = {
        "methods": ["frozen"],
        "episodes": 40,
        "faults": list(faults),
        "settings": {"faults": faults},
    } | settings
    return write_run(folder, lambda row: {"success": row["index"] < counts[row["fault"]]}, **settings)


def test_the_area_and_the_half_point_are_those_of_the_straight_pieces(tmp_path):
    run = swept(tmp_path / "run", ["clean", "fog:8/2/4"], [36, 2, 32, 24])
    (curve,) = summarize([load_run(run)])["severities"]
    assert [point["severity"] for point in curve["points"]] == [2, 4, 8]
    assert curve["area"] == pytest.approx((2 * 28 + 4 * 13) / 6 / 40)
    assert curve["half"] == pytest.approx(4 + 4 * 6 / 22, abs=1e-3)
    assert curve["area_low"] < curve["area"] < curve["area_high"]
    assert 2 < curve["half_low"] < curve["half"] < curve["half_high"] < 8


@pytest.mark.parametrize(
    ("successes", "shown"),
    [
        ([40, 40, 38], ">6"),
        ([40, 2, 0], "<3"),
        ([40, 40, 22], ">6 [5."),
        ([40, 18, 0], "<3 [<3, 3."),
        ([0] * 3, "n/a"),
    ],
)
def test_a_half_point_outside_the_sweep_is_not_extrapolated(tmp_path, successes, shown):
    summary = summarize([load_run(swept(tmp_path / "run", ["clean", "fog:3/6"], successes))])
    assert summary["severities"][0]["half"] is None
    text = severity_table(summary).lines[0][-1]
    assert text.startswith(shown) if "[" in shown else text == shown


@pytest.mark.parametrize(
    ("entries", "curves"),
    [
        (["fog", "fog:2", "fog_scene:3", "fog:4@start"], {"fog": [2, 5]}),
        (
            ["delay_wrist:4/16@closure", "action_bias:0.1/0.5"],
            {"delay_wrist@closure": [4, 16], "action_bias": [0.1, 0.5]},
        ),
        (["fog:2..4+zoom_blur:3"], {"fog+zoom_blur:3": [2, 3, 4]}),
        (["fog:2/6+zoom_blur:2/6", "fog:2"], {"fog+zoom_blur": [2, 6]}),
        (
            [{"function": lambda image, rng, severity: image, "label": "own", "severity": [1, 3]}],
            {"own": [1, 3]},
        ),
    ],
)
def test_faults_form_a_curve_if_only_their_severity_differs(tmp_path, entries, curves):
    found = summarize([load_run(swept(tmp_path / "run", entries, episodes=2))])["severities"]
    assert {each["fault"]: [point["severity"] for point in each["points"]] for each in found} == curves
    assert {each["half_is"] for each in found} == {None}


def test_a_combined_fault_is_compared_with_its_worst_part(tmp_path):
    faults = ["clean", "fog:3@start", "light", "fog:3+light@start", "fog:3+zoom_blur"]
    (entry,) = summarize([load_run(swept(tmp_path / "run", faults, [40, 30, 20, 4, 0]))])["combined"]
    assert (entry["fault"], entry["against"], entry["if_independent"]) == (faults[3], "light", 0.375)
    assert (entry["success"]["difference"], entry["success"]["verdict"]) == (-0.4, "worse")


def test_the_intervals_hold_the_truth():
    rng, severities, rates = (
        np.random.default_rng(0),
        np.array([1.0, 3, 5, 9]),
        np.array([0.85, 0.65, 0.25, 0.1]),
    )

    def interval(values, bounds):
        return mean_interval(values, bounds, np.arange(len(values)))

    held = []
    for _ in range(60):
        success, clean = 1.0 * (rng.random((40, 4)) < rates), 1.0 * (rng.random(40) < 0.9)
        half, (_, low, high) = (
            half_point(severities, success, clean, interval),
            area(severities, success, interval),
        )
        held.append([(half.low or 0) <= 4 <= (half.high or 99), low <= (1.5 + 0.9 + 0.7) / 8 <= high])
    assert np.mean(held, axis=0).min() >= 0.93
