import pytest
import torch

from tests.tiny_policies import CAMERAS
from vla_robust.core.observation import Window
from vla_robust.data.copy_episodes import copy_episodes
from vla_robust.data.samples import Samples
from vla_robust.data.source import open_dataset
from vla_robust.errors import InputError

RENAMED = {"observation.images.scene": CAMERAS[0], "observation.images.wrist": CAMERAS[1]}


@pytest.mark.parametrize("kind", ["image", "video"])
def test_a_copy_gives_the_very_samples_of_its_episodes(saved, tmp_path, kind):
    whole = open_dataset(saved[kind])
    part = open_dataset(copy_episodes(whole, [2, 1], RENAMED, tmp_path / "part"))
    assert (part.frames, part.fps) == (20, 10)
    copied = Samples(part, {key: key for key in RENAMED}, Window.of(4))[torch.arange(20)]
    original = Samples(whole, RENAMED, Window.of(4))[torch.tensor([*range(21, 32), *range(12, 21)])]
    assert copied.pop("task") == original.pop("task")
    torch.testing.assert_close(copied, original, rtol=0, atol=0)


def test_a_damaged_video_is_named_and_leaves_no_copy(videos, tmp_path):
    next(videos.glob("videos/*/*/*.mp4")).write_bytes(b"not a video")
    with pytest.raises(InputError, match=r"Cannot decode .*mp4"):
        copy_episodes(open_dataset(videos), [1], RENAMED, tmp_path / "copies/part")
    assert not list(tmp_path.glob("copies/*"))
