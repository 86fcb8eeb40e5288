"""Tests that need a CUDA device, all at tiny size. VLA_ROBUST_TEST_DEVICE=cpu tries them without one."""

import os

import pytest
import torch

from tests.tiny_policies import tiny_dataset


@pytest.fixture(scope="module", autouse=True)
def device():
    name = os.environ.get("VLA_ROBUST_TEST_DEVICE", "cuda")
    if name == "cuda" and not torch.cuda.is_available():
        pytest.skip("It needs a CUDA device.")
    return name


@pytest.fixture(scope="module")
def data(device, tmp_path_factory):
    """With the tabletop's widths."""
    return tiny_dataset(tmp_path_factory.mktemp("gpu") / "data", lengths=(24,) * 4, state_dim=4, action_dim=4)
