import numpy as np
import pytest
import torch

from vla_robust.errors import InputError
from vla_robust.training import Blackout, Delay, Distortions
from vla_robust.training.mixture import Mixture
from vla_robust.training.settings import BlackoutSettings, DistortionSettings, TrainingSettings


def rig(count):
    generator = torch.Generator().manual_seed(0)
    sizes = {"scene": (12, 16), "wrist": (12, 16), "top": (8, 8)}
    return {
        name: torch.randint(1, 256, (count, 3, *size), generator=generator) / 255
        for name, size in sizes.items()
    }


def changed(frames, degraded):
    return {name: (degraded[name] != frames[name]).flatten(1).any(dim=1).numpy() for name in frames}


def test_only_the_chosen_samples_and_cameras_are_distorted_whatever_their_sizes():
    frames, chosen = rig(400), np.arange(400) % 2 == 0
    fault = Distortions(frames, 0.5, roles=["scene", "top"])
    hit = changed(frames, fault.degrade(frames, chosen, np.random.default_rng(0)))
    assert not hit["wrist"].any() and not (hit["scene"] | hit["top"])[~chosen].any()
    assert (hit["scene"] | hit["top"])[chosen].mean() > 0.95
    assert 0.35 < (hit["scene"] & hit["top"])[chosen].mean() < 0.6
    assert all(torch.equal(frame, rig(400)[name]) for name, frame in frames.items())


def test_a_batch_with_no_chosen_sample_stays_as_it_is():
    frames = rig(2)
    degraded = Distortions(frames, 0.5).degrade(frames, np.zeros(2, bool), np.random.default_rng(0))
    assert not np.any(list(changed(frames, degraded).values()))


def test_they_change_neither_which_frames_are_black_nor_which_are_late():
    frames = rig(200)
    others = [Blackout(frames, 0.2), Delay(frames, 0.2)]
    plain, mixed = Mixture(others), Mixture([*others, Distortions(frames, 0.6)])
    before, after = (each.degrade(frames, np.random.default_rng(0)) for each in (plain, mixed))
    late = sum(mixed.lags(200, np.random.default_rng(0)).values()) > 0
    black = np.any(list(changed(frames, before).values()), axis=0)
    distorted = np.any(list(changed(before, after).values()), axis=0)
    assert late.any() and black.any() and distorted.mean() > 0.5 and not distorted[late | black].any()


def test_shares_above_one_are_refused_by_name():
    with pytest.raises(InputError, match=r"blackout 0\.5 \+ distortions 0\.6"):
        TrainingSettings(blackout=BlackoutSettings(0.5), distortions=DistortionSettings(0.6))
