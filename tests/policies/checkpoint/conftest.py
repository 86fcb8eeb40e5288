import pytest

from tests.policies.checkpoint.stand_in_hub import StandInHub


@pytest.fixture
def hub(monkeypatch, tmp_path):
    hub = StandInHub(tmp_path / "hub")
    monkeypatch.setattr("huggingface_hub.snapshot_download", hub.snapshot_download)
    return hub
