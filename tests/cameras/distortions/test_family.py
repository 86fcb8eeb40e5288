import cv2
import numpy as np
import pytest
import torch
from scipy import ndimage

from vla_robust.cameras.distortions import distort, noise, spatial
from vla_robust.cameras.distortions.draws import Draws
from vla_robust.cameras.distortions.family import PRIMITIVES


def scenes(count, height=48, width=64):
    cells = np.random.default_rng(0).random((count, 9, 12, 3), np.float32)
    frames = np.stack([cv2.resize(each, (width, height), interpolation=cv2.INTER_NEAREST) for each in cells])
    return (torch.from_numpy(frames).permute(0, 3, 1, 2) * 255).round() / 255


@pytest.mark.parametrize("primitive", PRIMITIVES, ids=lambda primitive: primitive.__name__)
def test_each_primitive_gives_each_frame_a_distortion_of_its_own(primitive):
    frames = scenes(1).expand(40, -1, -1, -1)
    distorted = distort(frames, np.random.default_rng(0), {primitive: 1})
    changed = distorted[(distorted - frames).abs().amax(dim=(1, 2, 3)) > 0.05]
    assert len(changed) >= 30 and len(changed.unique(dim=0)) >= 25
    assert distorted.min() >= 0 and distorted.max() <= 1


@pytest.mark.parametrize("size", [(1, 2), (5, 300), (75, 121), (480, 640)])
def test_any_size_gives_whole_grey_levels_and_leaves_its_input_alone(size):
    frames = scenes(3 if size[0] > 100 else 60, *size)
    before, distorted = frames.clone(), distort(frames, np.random.default_rng(1))
    assert distorted.shape == frames.shape and torch.equal(frames, before)
    torch.testing.assert_close(255 * distorted, (255 * distorted).round(), atol=1e-3, rtol=0)


def test_the_draws_follow_from_the_generator_alone_even_under_autocast():
    frames, state = scenes(16), torch.get_rng_state()
    first = distort(frames, np.random.default_rng(2))
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(distort(frames, np.random.default_rng(2)), first)
    assert not torch.equal(distort(frames, np.random.default_rng(3)), first)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_smear_covers_the_same_share_of_a_frame_at_any_size():
    def smeared(frames):
        return spatial.smear(frames, Draws(frames, np.random.default_rng(4)))

    small, shrink = scenes(8), torch.nn.AvgPool2d(4)
    large = smeared(small.repeat_interleave(4, 2).repeat_interleave(4, 3))
    assert (shrink(large) - smeared(small)).abs().mean() < 0.4 * (smeared(small) - small).abs().mean()


def test_resampling_agrees_with_scipy_on_an_oblong_frame():
    frames = scenes(1)
    moved = Draws(frames, np.random.default_rng(0)).resample(
        frames, *torch.tensor([2.5, -4]).view(2, 1, 1, 1, 1) / 48
    )
    wanted = ndimage.shift(frames.numpy(), (0, 0, 4, -2.5), order=1, mode="nearest")
    np.testing.assert_allclose(moved, wanted, atol=1e-4)


def test_waves_are_narrow_band_and_grain_is_not():
    def peak_share(primitive):
        grey = torch.full((64, 3, 64, 64), 0.5)
        power = torch.fft.rfft2(primitive(grey, Draws(grey, np.random.default_rng(5))) - grey).abs().square()
        return (power.flatten(2).topk(12).values.sum((1, 2)) / power.sum((1, 2, 3))).median()

    assert peak_share(noise.waves) > 0.7 and peak_share(noise.grain) < 0.2
