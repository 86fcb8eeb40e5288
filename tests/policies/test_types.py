"""The table of LeRobot's policy types in the manual is what its benchmark finds."""

from pathlib import Path

import pytest

from benchmarks.policy_types import lerobot_types, row
from tests.tiny_policies import tiny_dataset

PAGE = (Path(__file__).parents[2] / "docs/policies.md").read_text(encoding="utf-8")
QUICK = ("vqbet", "tdmpc", "gaussian_actor")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tiny_dataset(tmp_path_factory.mktemp("data") / "set", lengths=[44])


def test_the_table_has_every_type():
    assert not [name for name in lerobot_types() if f"\n| `{name}` |" not in PAGE]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in lerobot_types()]
)
def test_a_type_acts_as_in_lerobot_and_as_the_table_says(name, tmp_path, data):
    found = row(name, tmp_path, data)
    assert f"\n{found}\n" in PAGE
    assert not any(word in found for word in ("Differ", "Inconclusive", "Failed"))
