import shutil

import pytest

from tests.tiny_policies import tiny_pocket, tiny_smolvla


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Family to a folder that tests must not change."""
    root = tmp_path_factory.mktemp("policies")
    return {"pocket": tiny_pocket(root / "pocket"), "smolvla": tiny_smolvla(root / "smolvla")}


@pytest.fixture(params=["pocket", "smolvla"])
def folder(request, saved):
    return saved[request.param]


@pytest.fixture
def pocket(saved, tmp_path):
    """A copy to damage."""
    return shutil.copytree(saved["pocket"], tmp_path / "pocket")


@pytest.fixture
def smolvla(saved, tmp_path):
    return shutil.copytree(saved["smolvla"], tmp_path / "smolvla")
