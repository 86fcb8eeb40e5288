import pytest

from vla_robust.envs.libero.config import LiberoConfig


@pytest.fixture(scope="session")
def libero():
    """Two LIBERO-Object tasks, shared because a simulator takes seconds to build."""
    with LiberoConfig(tasks=[8, 3]).build() as env:
        yield env


@pytest.fixture
def task(libero):
    """The chocolate pudding's task."""
    return libero.spec.tasks[0].name
