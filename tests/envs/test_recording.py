import os
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from lerobot.datasets import LeRobotDataset

from tests.commands import snapshot
from vla_robust.core.scene import SceneShift
from vla_robust.envs import graphics, recording
from vla_robust.envs.demonstrations import demonstrate
from vla_robust.envs.recording import Recording, cached_demonstrations, record
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.errors import InputError

ENV, THREE = TabletopConfig(tasks=["green_on_mat", "red_on_tray"]), Recording(episodes=3)


@pytest.fixture(scope="module")
def folder():
    return cached_demonstrations(ENV, THREE)


def test_lerobot_reads_back_what_the_expert_saw_and_did(folder, tabletop):
    dataset = LeRobotDataset("local/test", folder, episodes=[1], delta_timestamps={"action": [0, 0.05]})
    steps = demonstrate(tabletop, ENV.describe().tasks[1], 0, THREE.seed, THREE.push_rate)
    assert len(dataset) == len(steps)
    for index in (0, 40, len(steps) - 1):
        item, (seen, action) = dataset[index], steps[index]
        assert item["task"] == "put the red cube on the tray"
        assert item["action_is_pad"].tolist() == [False, index == len(steps) - 1]
        np.testing.assert_array_equal(item["action"][0], action)
        np.testing.assert_array_equal(item["observation.state"], seen.state)
        for role, frame in seen.frames.items():
            np.testing.assert_array_equal(
                (item[f"observation.images.{role}"] * 255).round().permute(1, 2, 0), frame
            )


def test_the_statistics_are_those_of_all_frames(folder):
    dataset = LeRobotDataset("local/test", folder)
    actions = np.stack(dataset.hf_dataset["action"])
    np.testing.assert_allclose(dataset.meta.stats["action"]["mean"], actions.mean(0), atol=1e-5)
    np.testing.assert_allclose(dataset.meta.stats["action"]["std"], actions.std(0), atol=1e-5)
    states = np.stack(dataset.hf_dataset["observation.state"])
    assert (states < dataset.meta.stats["observation.state"]["q90"]).mean(0)[:3] == pytest.approx(
        0.9, abs=0.01
    )


def test_pushes_move_the_arm_but_are_not_recorded(tabletop):
    task = tabletop.spec.tasks[0]
    calm, pushed = (demonstrate(tabletop, task, 0, 0, rate) for rate in (0, 0.1))
    assert not np.array_equal(calm[30][0].state, pushed[30][0].state)
    assert max(np.abs(action[:3]).max() for _, action in pushed) <= 0.3 + 1e-6


def test_cached_demonstrations_are_recorded_once(folder, monkeypatch):
    monkeypatch.delattr(recording, "demonstrate")
    assert cached_demonstrations(ENV, THREE) == folder


def test_a_stopped_recording_resumes_to_the_same_data(folder, tmp_path):
    stopped = shutil.copytree(folder, tmp_path / "stopped")
    shutil.rmtree(stopped / "meta")
    last = stopped / "data/chunk-000/file-002.parquet"
    last.replace(last.with_suffix(".draft"))
    record(ENV, THREE, stopped)
    assert sorted(snapshot(stopped).values()) == sorted(snapshot(folder).values())


def test_another_recording_is_never_overwritten(folder):
    before = snapshot(folder)
    with pytest.raises(InputError, match="seed is 0 there and 1 here"):
        record(ENV, Recording(episodes=3, seed=1), folder)
    assert snapshot(folder) == before


def test_a_shift_changes_the_scene_frames_of_a_demonstration_and_nothing_else(folder):
    moved = cached_demonstrations(ENV, Recording(episodes=1), "red_on_tray", SceneShift("small"))
    before, after = (
        pq.read_table(root / f"data/chunk-000/file-00{index}.parquet")
        for root, index in ((folder, 1), (moved, 0))
    )
    names = ("observation.images.scene", "observation.images.wrist", "observation.state", "action")
    assert [name for name in names if before[name] != after[name]] == ["observation.images.scene"]
    assert LeRobotDataset("local/test", moved)[0]["task"] == "put the red cube on the tray"


def test_demonstrations_are_rendered_on_a_gpu_that_the_process_may_use(tmp_path, monkeypatch):
    def build(self):
        raise LookupError(f"EGL device {os.environ.get(graphics.EGL_DEVICE)}")

    monkeypatch.setenv("MUJOCO_GL", "egl")
    monkeypatch.delenv(graphics.EGL_DEVICE, raising=False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr(graphics, "cuda_indices", lambda: [None, None, None, 0])
    monkeypatch.setattr(TabletopConfig, "build", build)
    with pytest.raises(LookupError, match="EGL device 3"):
        record(ENV, THREE, tmp_path)


def test_extra_steps_show_the_release_for_longer_and_change_nothing_before_it(folder, tmp_path):
    longer = record(ENV, Recording(episodes=1, extra_steps=5), tmp_path / "longer")
    plain, more = (pq.read_table(each / "data/chunk-000/file-000.parquet") for each in (folder, longer))
    assert more.slice(0, len(plain)).equals(plain)
    assert [action[3] for action in more["action"].to_pylist()[len(plain) :]] == [-1] * 5
