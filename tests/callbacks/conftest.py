import pytest

from tests.callbacks.episodes import calibrate
from tests.tiny_policies import tabletop_policy
from vla_robust.policies import load_policy


@pytest.fixture(scope="session")
def pocket():
    return load_policy("tabletop")


@pytest.fixture(scope="session")
def pocket_calibration(pocket):
    return calibrate(pocket)


@pytest.fixture(
    scope="session", params=["pocket", "smolvla", "pi05", "groot", "pi05 relative", "groot relative"]
)
def policy(request, tmp_path_factory):
    family, *relative = request.param.split()
    folder = tmp_path_factory.mktemp(family) / "policy"
    return load_policy(tabletop_policy(family, folder, **dict.fromkeys(relative, True)))


@pytest.fixture(scope="session")
def calibration(policy):
    return calibrate(policy)
