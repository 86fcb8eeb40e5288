from types import SimpleNamespace

import numpy as np
import pytest

from vla_robust.reporting.alarms import describe_alarms
from vla_robust.reporting.replans import Replans, Traced

RUN = SimpleNamespace(settings={"executed_steps": 4})


def episodes(*described):
    """Each is its scores, whether its fault began at replan 2, and its success. The threshold is 5."""
    return Replans(
        [
            Traced(
                RUN,
                {
                    "task": "it",
                    "episode": number,
                    "seed": 0,
                    "onset": 8,
                    "fault_began": began,
                    "success": success,
                },
                {"it_score": np.array([np.nan, *scores]), "it_alarm": np.array([0, *scores]) > 5},
                True,
            )
            for number, (scores, began, success) in enumerate(described)
        ]
    )


def test_rates_delays_and_auroc_match_a_count_by_hand():
    clean = episodes(([1, 2], None, True), ([3, 7], None, True), ([3, 4], None, True), ([0], None, True))
    faulty = episodes(
        ([9, 9, 9, 9], True, False),
        ([0, 7, 7, 7], True, True),
        ([0, 0, 0, 6], True, False),
        ([0, 0, 1, 1], True, False),
        ([1], False, True),
    )
    (entry,) = describe_alarms(faulty, clean)
    expected = {"rate": 3 / 5, "early": 1 / 4, "caught": 2 / 4, "delay": 1, "longest_delay": 2}
    expected |= {"failures": 3, "failures_alarmed": 2 / 3, "equal_length_rate": 2 / 3}
    expected["auroc"] = (3 + 2.5 + 0) / 9  # 9, 7 and 0 against 2, 7 and 4.
    assert {key: entry[key] for key in expected} == pytest.approx(expected)
    (entry,) = describe_alarms(clean, None)
    assert (entry["rate"], entry["caught"], entry["delay"], entry["auroc"]) == (0.25, None, None, None)
