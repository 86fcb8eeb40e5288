import shutil

import pytest

from tests.tiny_policies import BUILDERS, FAMILIES


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Family to a folder that tests must not change. Each is made when it is first asked for."""
    root = tmp_path_factory.mktemp("policies")

    class Folders(dict):
        def __missing__(self, family):
            return self.setdefault(family, BUILDERS[family](root / family))

    return Folders()


@pytest.fixture(params=FAMILIES)
def folder(request, saved):
    return saved[request.param]


@pytest.fixture
def pocket(saved, tmp_path):
    """A copy to damage."""
    return shutil.copytree(saved["pocket"], tmp_path / "pocket")


@pytest.fixture
def smolvla(saved, tmp_path):
    return shutil.copytree(saved["smolvla"], tmp_path / "smolvla")


@pytest.fixture
def pi05(saved, tmp_path):
    return shutil.copytree(saved["pi05"], tmp_path / "pi05")


@pytest.fixture
def groot(saved, tmp_path):
    return shutil.copytree(saved["groot"], tmp_path / "groot")
