import signal

import pytest
import torch

from vla_robust.cameras.restoration.module import RestorerModule, train_restorer
from vla_robust.cameras.restoration.settings import RestoreSettings


def test_a_terminated_training_does_not_exit_as_a_success(monkeypatch):
    def terminate(self, *_):
        self.trainer._signal_connector.received_sigterm = True

    monkeypatch.setattr(RestorerModule, "on_train_batch_end", terminate)
    frames = {"scene": torch.randint(255, (4, 32, 32, 3), dtype=torch.uint8)}
    with pytest.raises(SystemExit) as stop:
        train_restorer(RestorerModule(), frames, RestoreSettings(steps=3, batch_size=2))
    assert stop.value.code == 128 + signal.SIGTERM
