import pytest

from tests.tiny_policies import tiny_dataset, tiny_pocket


@pytest.fixture(scope="package")
def data(tmp_path_factory):
    """Eight episodes of two tasks, with the tabletop's widths."""
    folder = tmp_path_factory.mktemp("recording") / "data"
    return tiny_dataset(folder, lengths=(32, 24) * 4, state_dim=4, action_dim=4)


@pytest.fixture(scope="package")
def pocket(tmp_path_factory):
    return tiny_pocket(tmp_path_factory.mktemp("pocket") / "pocket", state_dim=4, action_dim=4, chunk_size=16)
