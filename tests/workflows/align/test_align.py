"""The `align` command, on datasets that LeRobot wrote."""

import json
import time

import cv2
import numpy as np
import pytest
from lerobot.datasets import LeRobotDataset
from PIL import Image

from tests.cameras.alignment.scenes import SIZE, frame, reference, shifted
from tests.commands import run_command
from vla_robust import run_align
from vla_robust.workflows.align import episodes, live, run

STEPS = 4


def dataset(folder, moves, names=("top", "side", "wrist")):
    """`moves` are the first camera's, in each episode."""
    camera = {"dtype": "image", "shape": (*SIZE, 3), "names": ["height", "width", "channels"]}
    vector = {"dtype": "float32", "shape": (2,), "names": None}
    keys = [f"observation.images.{name}" for name in names]
    features = dict.fromkeys(keys, camera) | dict.fromkeys(["observation.state", "action"], vector)
    written = LeRobotDataset.create("local/align", 10, features, root=folder, use_videos=False)
    for number, move in enumerate(moves):
        for step in range(STEPS):
            views = (
                frame(number, step, shifted(move)),
                frame(number, step, scene=1),
                frame(number, step, shifted(20 * step)),
            )
            still = dict.fromkeys(["observation.state", "action"], np.zeros(2, np.float32))
            written.add_frame({**dict(zip(keys, views, strict=False)), **still, "task": "go"})
        written.save_episode()
    written.finalize()
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("align") / "data", [0, 0, 0])


@pytest.fixture(scope="module")
def bumped(data):
    return dataset(data.with_name("bumped"), [0, 0, 30, 30, 0], ("above", "side"))


def align(data, folder, *arguments, status):
    return run_command("align", f"data={data}", "output=out", *arguments, cwd=folder, status=status)


@pytest.mark.parametrize(
    ("image", "status", "said"),
    [
        (frame(9, 0), 0, "top camera is in place"),
        (frame(9, 0, shifted(0, -24), (240, 320)), 1, "moved by 12 px (7.5% of the picture): tilt it up."),
        (frame(9, 0, scene=2), 1, "does not match"),
        (0 * frame(9, 0), 1, "cannot be judged"),
    ],
)
def test_a_picture_gives_the_way_back_and_the_exit_status(data, tmp_path, image, status, said):
    Image.fromarray(image).save(tmp_path / "nów (1).jpg", quality=90)
    assert said in align(data, tmp_path, "picture=nów (1).jpg", "cameras=top", status=status).stdout
    assert json.loads((tmp_path / "out/align.json").read_text())["in_place"] == (not status)
    assert Image.open(tmp_path / "out/overlay.png").width > 1000


@pytest.mark.parametrize("saved", ["RGBA", "P"])
def test_a_png_of_another_size_and_kind_is_read(data, tmp_path, saved):
    image = Image.fromarray(frame(9, 0, shifted(30), (301, 401)))
    image.convert(saved, dither=Image.Dither.NONE).save(tmp_path / "now.png")
    result = run_align(data, picture=str(tmp_path / "now.png"), cameras=["top"], output=tmp_path / "out")
    assert result.findings[0].directions == ["turn it right"]


def test_a_grey_picture_of_16_bits_keeps_its_levels(tmp_path):
    grey = frame(9, 0)[..., 1]
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "now.png")
    assert (run._read_picture(tmp_path / "now.png") == grey[..., None]).all()


def test_a_drift_in_steps_under_the_tolerance_adds_up(tmp_path):
    drifting = dataset(tmp_path / "data", [0, 10, 20, 30], ["top"])
    (found,) = run_align(drifting, tolerance=0.05, output=tmp_path / "out").findings
    assert found.episodes == [2] and found.pixels == pytest.approx(10, abs=1)


def test_an_episode_in_which_the_camera_is_knocked_far_away_is_not_in_place():
    def finding(scenes):
        frames = np.stack([frame(9, step, scene=scene) for step, scene in enumerate(scenes)])
        return episodes._sighting("top", reference(), frames, frames[0].shape, 0.01).finding

    assert "does not match" in finding([0, 0, 1, 1, 1]).message and finding([0, 0, 0, 0, 1]).in_place


def test_a_second_dataset_is_reported_by_runs_of_episodes(data, bumped, tmp_path):
    result = run_align(data, other=bumped, other_cameras={"top": "above"}, output=tmp_path)
    found = [(each.camera, each.episodes, each.in_place) for each in result.findings]
    assert found == [
        ("top", [0, 1], True),
        ("top", [2, 3], False),
        ("top", [4], True),
        ("side", [*range(5)], True),
    ]
    assert np.array(result.findings[1].homography)[:2, 2] == pytest.approx([15, 0], abs=0.5)


def test_one_dataset_gives_the_episodes_at_which_a_camera_moved(data, bumped, tmp_path):
    first, second, side, _ = align(bumped, tmp_path, status=1).stdout.splitlines()
    assert first.startswith("At episode 2: The above camera has moved by 15 px") and "right" in first
    assert second.startswith("At episode 4") and "left" in second and "side camera stays in place" in side
    assert align(data, tmp_path, status=0).stdout.count("stays in place") == 2


@pytest.fixture
def video(tmp_path, monkeypatch):
    """A file behind LeRobot's camera. Each look takes the next move, as if the user followed its advice."""
    writer = cv2.VideoWriter(str(tmp_path / "cam.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, SIZE[::-1])
    for move in (40, 20, 0):
        writer.write(frame(9, 0, shifted(move))[..., ::-1].copy())
    writer.release()
    capture, write, looks = cv2.VideoCapture, live.write_findings, []

    class Paced:
        def __init__(self, *arguments):
            self.file = capture(*arguments)
            self.isOpened, self.get, self.release = self.file.isOpened, self.file.get, self.file.release

        def set(self, setting, value):
            return self.get(setting) == value

        def read(self):
            time.sleep(0.01)
            self.file.set(cv2.CAP_PROP_POS_FRAMES, min(len(looks), 2))
            return self.file.read()

    monkeypatch.setattr(cv2, "VideoCapture", Paced)
    monkeypatch.setattr(live, "write_findings", lambda *given: looks.append(write(*given)) or looks[-1])
    monkeypatch.setattr(live, "SETTLED", 0.1)
    return looks


def test_a_live_camera_is_watched_until_it_is_back(data, tmp_path, video):
    cameras = "live={top: {type: opencv, index_or_path: cam.avi, fps: 10, warmup_s: 0}, wrist: 7}"
    said = align(data, tmp_path, cameras, status=0).stdout
    assert "overlay.html" in said and "side camera is not in `live`" in said
    pixels = [round(look.findings[0].pixels) for look in video]
    assert [*dict.fromkeys(pixels)] == [20, 10, 0] and "overlay.png" in (
        tmp_path / "out/overlay.html"
    ).read_text()


def test_one_look_at_a_live_camera_can_gate_a_script(data, tmp_path, video):
    said = align(data, tmp_path, "live=cam.avi", "cameras=top", "seconds=0", status=1).stdout
    assert "moved by 20 px" in said and len(video) == 1


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("picture=square.png", "Say which this is: cameras=top"),
        ("picture=square.png cameras=top", "is 50 × 50, and the recording's are 160 × 120"),
        ("picture=missing.png", "no picture missing.png"),
        ("picture=square.png live=0", "one thing at a time"),
        ("cameras=wrist", "keeps changing"),
        ("cameras=tpo", "Did you mean 'top'"),
        ("live=missing.avi cameras=top", "Cannot read the top camera"),
        ("live={top:{type:webcam}}", "LeRobot cannot read"),
        ("live={top:cam.avi} cameras=[top,side]", "names the side camera, and `live` does not"),
        ("seconds=3", "a setting of `live`"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(data, tmp_path, arguments, said):
    Image.new("RGB", (50, 50)).save(tmp_path / "square.png")
    assert said in align(data, tmp_path, *arguments.split(), status=2).stderr
    assert not (tmp_path / "out").exists()
