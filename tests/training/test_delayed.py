from collections import Counter

import numpy as np
import pytest
import torch
from lerobot.datasets import LeRobotDataset
from scipy import stats
from torch.utils.data import DataLoader

from tests.tiny_policies import CAMERAS
from tests.training.steps import record_inputs, trainer
from vla_robust.data.decoding import Videos
from vla_robust.data.samples import Request
from vla_robust.errors import InputError
from vla_robust.policies import load_policy
from vla_robust.training import Delay, DelayedObservationModule, Demonstrations
from vla_robust.training.mixture import Mixture
from vla_robust.training.order import batch_rows

ROLES = ("scene", "wrist")


def with_history(folder, policy, frames):
    """LeRobot's own reader, giving each camera's last `frames` + 1 frames."""
    deltas = {key: [step / 10 for step in range(-frames, 1)] for key in CAMERAS}
    deltas["action"] = [step / 10 for step in range(policy.chunk_size)]
    return LeRobotDataset("local/tiny", folder, delta_timestamps=deltas, video_backend="pyav")


@pytest.mark.parametrize(("shortest", "longest"), [(2, 8), (8, 40)])
def test_a_tenth_of_the_samples_have_one_late_camera_and_every_delay_is_as_likely(shortest, longest):
    mixture = Mixture([Delay(ROLES, 0.1, frames=(shortest, longest))])
    lags = mixture.lags(50_000, np.random.default_rng(0))
    assert not (lags["scene"] * lags["wrist"]).any()
    for lag in lags.values():
        assert stats.binomtest(np.count_nonzero(lag), 50_000, 0.05).pvalue > 0.001
        counts = Counter(lag[lag > 0].tolist())
        assert sorted(counts) == list(range(shortest, longest + 1))
        assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_only_the_chosen_cameras_lag(saved):
    lags = DelayedObservationModule(load_policy(saved["pocket"]), 1.0, roles=["wrist"]).lags(9, 0, 0)
    assert list(lags) == ["wrist"]
    assert lags["wrist"].all()


@pytest.mark.parametrize("memory_gb", [1, 0])
@pytest.mark.parametrize("kind", ["image", "video"])
def test_a_late_frame_is_an_older_one_of_its_own_episode_and_all_else_is_current(saved, kind, memory_gb):
    data = Demonstrations(saved[kind], load_policy(saved["pocket"]), memory_gb=memory_gb)
    # The episodes start at rows 0, 12 and 21.
    rows, lags, shown = torch.tensor([(0, 3, 0), (11, 8, 3), (12, 2, 12), (20, 40, 12), (31, 0, 31)]).T
    late, current = data.samples[Request(rows, {CAMERAS[1]: lags})], data.samples[rows]
    dataset = LeRobotDataset("local/tiny", saved[kind], video_backend="pyav")
    assert torch.equal(late[CAMERAS[1]] / 255, torch.stack([dataset[int(row)][CAMERAS[1]] for row in shown]))
    for key in (CAMERAS[0], "observation.state", "action", "action_is_pad"):
        assert torch.equal(late[key], current[key])


def test_a_delay_decodes_no_more_video_frames_than_the_batch_shows(saved, monkeypatch):
    decoded, decode = [], Videos.decode

    def counting(videos, rows):
        decoded.extend(rows)
        return decode(videos, rows)

    monkeypatch.setattr(Videos, "decode", counting)
    module = DelayedObservationModule(load_policy(saved["pocket"]), 0.5)
    data = Demonstrations(saved["video"], module.policy, batch_size=8, memory_gb=0, workers=0)
    trainer(max_steps=2).fit(module, data)
    assert len(decoded) == 2 * 8 * len(CAMERAS)


@pytest.mark.parametrize(("memory_gb", "workers"), [(1, 0), (0, 1)])
def test_a_plain_dataloader_with_history_trains_exactly_as_the_data_module_does(saved, memory_gb, workers):
    ours, plain = (
        DelayedObservationModule(load_policy(saved["pocket"]), 0.5, frames=(2, 4)) for _ in range(2)
    )
    calls = record_inputs(ours.policy)
    data = Demonstrations(saved["image"], ours.policy, batch_size=4, memory_gb=memory_gb, workers=workers)
    order = [batch_rows(number, 4, frames=32, seed=0) for number in range(4)]
    dataset = with_history(saved["image"], plain.policy, 4)
    loader = DataLoader(dataset, batch_sampler=[rows.tolist() for rows in order])
    for module, batches in ((ours, data), (plain, loader)):
        trainer(max_steps=2, accumulate_grad_batches=2).fit(module, batches)
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), rtol=0, atol=0)
    current = data.samples[torch.cat(order)]
    late = [
        (torch.cat([call[key] for call in calls]) != current[key] / 255).flatten(1).any(1) for key in CAMERAS
    ]
    assert late[0].any() and late[1].any()
    assert not (late[0] & late[1]).any()


@pytest.mark.parametrize("history", [0, 3])
def test_a_dataloader_with_another_history_is_told_what_to_add(saved, history):
    module = DelayedObservationModule(load_policy(saved["pocket"]), frames=(2, 8))
    loader = DataLoader(with_history(saved["image"], module.policy, history), batch_size=4)
    with pytest.raises(InputError, match=r"need 9 frames.*range\(-8, 1\)"):
        trainer(max_steps=1).fit(module, loader)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frames": (0.1, 0.4)}, "whole frames"),
        ({"frames": 8}, "shortest and then the longest"),
        ({"roles": ["hand"]}, "Choose from: scene, wrist"),
        ({"probability": 10}, "0 to 1"),
    ],
)
def test_a_wrong_option_is_refused(saved, options, message):
    with pytest.raises(InputError, match=message):
        DelayedObservationModule(load_policy(saved["pocket"]), **options)
