"""However a dataset was written, it gives what LeRobot reads from the plain one."""

import io
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import av
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from lerobot.datasets import LeRobotDataset
from PIL import ExifTags, Image
from torch.utils.data import default_collate

from tests.commands import run_command
from tests.data.edits import (
    OPENPI,
    STATE,
    as_openpi,
    column,
    edit_episodes,
    edit_feature,
    edit_info,
    edit_table,
    split_state,
    write_tasks,
)
from tests.tiny_policies import CAMERAS, INSTRUCTIONS, TINY_POCKET, edit_json, tiny_dataset
from vla_robust.core.observation import Window
from vla_robust.data.samples import Samples
from vla_robust.data.source import open_dataset
from vla_robust.errors import InputError
from vla_robust.policies import describe_policy, export_policy, load_policy, new_policy
from vla_robust.training import Demonstrations

TASKS = [*enumerate(INSTRUCTIONS)]
SPLIT = {"state": ["observation.joints", "observation.gripper"]}


@pytest.fixture(scope="module")
def theirs(saved):
    """LeRobot's own batch of every frame, with chunks of three."""
    chunks = {"action": [0, 0.1, 0.2]}
    datasets = {
        kind: LeRobotDataset("local/tiny", saved[kind], delta_timestamps=chunks, video_backend="pyav")
        for kind in ("image", "video")
    }
    return {kind: default_collate([each[row] for row in range(32)]) for kind, each in datasets.items()}


def assert_reads_as(dataset, expected, rows=range(32)):
    """In memory, from disk, and episode by episode."""
    rows, cameras = [*rows], dict(zip(CAMERAS, dataset.cameras, strict=True))
    assert dataset.frames == len(rows)
    for in_memory in (True, False):
        batch = Samples(dataset, cameras, Window.of(3), in_memory=in_memory)[torch.arange(len(rows))]
        assert batch.pop("task") == [expected["task"][row] for row in rows]
        for key, values in batch.items():
            assert torch.equal(values / 255 if key in CAMERAS else values, expected[key][rows]), key
    seen = [each for number in dataset.episodes for each in dataset.episode(number).observations(cameras)]
    for row, observation in zip(rows, seen, strict=True):
        assert observation.instruction == expected["task"][row]
        assert observation.state.tolist() == expected[STATE][row].tolist()
        for key, frame in observation.frames.items():
            assert torch.equal(torch.from_numpy(frame).permute(2, 0, 1) / 255, expected[key][row])


def with_bom(folder):
    for file in folder.glob("meta/*.json"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))


def copied_by_macos(folder):
    for file in [*folder.rglob("*.parquet")]:
        file.with_name(f"._{file.name}").write_bytes(b"\0\5\26\7")


def renumbered(folder):
    for edit in (edit_table, edit_episodes):
        edit(folder, column("episode_index", lambda numbers: [3 + 2 * number for number in numbers]))


def drifted(folder, seconds):
    for key in CAMERAS:
        later = column(f"videos/{key}/from_timestamp", lambda times: [time + seconds for time in times])
        edit_episodes(folder, later)


def with_leftover_file(folder):
    (file,) = folder.glob("data/*/*.parquet")
    pq.write_table(pq.read_table(file).slice(21), file.with_name("file-001.parquet"))


def in_files_out_of_order(folder):
    (file,) = folder.glob("data/*/*.parquet")
    table = pq.read_table(file)
    pq.write_table(table.slice(12), file, row_group_size=5)
    pq.write_table(table.slice(0, 12), file.with_name("file-001.parquet"), row_group_size=5)


def with_depth(folder):
    depth = {"dtype": "video", "shape": [64, 64, 1], "names": None}
    marked = depth | {"shape": [64, 64, 3], "info": {"video.is_depth_map": True}}
    more = {"observation.images.front_depth": depth, "observation.images.range": marked}
    edit_json(folder / "meta/info.json", lambda info: info["features"].update(more))


def with_bare_images(folder):
    """One camera's column holds only bytes, and the other's only paths."""
    with_images_in_files(folder)
    edit_table(
        folder, column(CAMERAS[0], lambda rows: [str(folder / row["path"]) for row in rows], pa.string())
    )
    edit_table(folder, column(CAMERAS[1], lambda rows: [row["bytes"] for row in rows], pa.binary()))


def with_images_in_files(folder):
    def move_out(images):
        for row, image in enumerate(images):
            (folder / f"images/{row}.png").write_bytes(image["bytes"])
        return [{"bytes": None, "path": f"images/{row}.png"} for row in range(len(images))]

    (folder / "images").mkdir(exist_ok=True)
    edit_table(folder, column(CAMERAS[0], move_out))


VARIANTS = {
    "axes named rgb": lambda folder: edit_feature(folder, CAMERAS[0], names=["height", "width", "rgb"]),
    "axes without names": lambda folder: edit_feature(folder, CAMERAS[0], names=None),
    "channels first": lambda folder: edit_feature(folder, CAMERAS[0], shape=[3, 64, 64]),
    "a stale frame size": lambda folder: edit_feature(folder, CAMERAS[0], shape=[480, 640, 3]),
    "stale totals": lambda folder: edit_info(folder, total_frames=21, total_episodes=2, total_tasks=0),
    "stale lengths": lambda folder: edit_episodes(folder, column("length", lambda _: [12, 0, 14])),
    "a BOM": with_bom,
    "macOS's hidden files": copied_by_macos,
    "no statistics": lambda folder: (folder / "meta/stats.json").unlink(),
    "no tasks in the episode table": lambda folder: edit_episodes(folder, lambda table: table.drop("tasks")),
    "tasks in a column": lambda folder: write_tasks(folder, *TASKS),
    "tasks out of order": lambda folder: write_tasks(folder, *TASKS[::-1], index="task"),
    "tasks indexed by number": lambda folder: write_tasks(folder, *TASKS[::-1], index="task_index"),
    "float64": lambda folder: edit_table(folder, column("action", list, pa.list_(pa.float64()))),
    "no lengths": lambda folder: edit_episodes(folder, lambda table: table.drop("length")),
    "lengths as floats": lambda folder: edit_episodes(folder, column("length", list, pa.float64())),
    "gaps in the numbers": renumbered,
    "episodes listed out of order": lambda folder: edit_episodes(folder, lambda table: table.take([2, 0, 1])),
    "files out of order": in_files_out_of_order,
    "rows out of order": lambda folder: edit_table(folder, lambda table: table[::-1]),
    "a file of an earlier upload": with_leftover_file,
    "depth cameras": with_depth,
}
CASES = [
    *(pytest.param("video", edit, id=name) for name, edit in VARIANTS.items()),
    *(pytest.param("image", edit, id=f"{name}, images") for name, edit in [*VARIANTS.items()][-4:]),
    pytest.param("video", lambda folder: drifted(folder, 3e-4), id="late timestamps"),
    pytest.param("video", lambda folder: drifted(folder, -0.04), id="early timestamps"),
    pytest.param("image", as_openpi, id="openpi's keys"),
    pytest.param("image", with_images_in_files, id="images in files"),
    pytest.param("image", with_bare_images, id="images as bare bytes and paths"),
]


@pytest.mark.filterwarnings("ignore:LeRobot misreads", "ignore:.* rows under")
@pytest.mark.parametrize(("kind", "edit"), CASES)
def test_a_variant_reads_as_the_plain_dataset(saved, theirs, tmp_path, kind, edit):
    edit(folder := shutil.copytree(saved[kind], tmp_path / "data"))
    dataset = open_dataset(folder)
    assert_reads_as(dataset, theirs[kind])
    assert dataset.frame_shape(dataset.cameras[0]) == (64, 64, 3)
    np.testing.assert_allclose(dataset.statistics(STATE)["mean"], theirs[kind][STATE].mean(0), atol=1e-5)


def test_a_folders_name_is_not_taken_for_a_pattern(images, theirs):
    assert_reads_as(open_dataset(images.rename(images.with_name("demos [v2]"))), theirs["image"])


def test_tasks_that_lerobot_misreads_get_a_warning(videos):
    write_tasks(videos, *TASKS)
    with pytest.warns(UserWarning, match="LeRobot misreads"):
        open_dataset(videos)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([*"abcdefg"], "abcdefg"),
        ([[*"abcdefg"]], "abcdefg"),
        ({"motors": [*"abcdefg"]}, "abcdefg"),
        ({"arm": [*"abcdef"], "hand": ["g"]}, "abcdefg"),
        (dict(zip("abcdefg", [6, 5, 4, 3, 2, 0, 1], strict=True)), "fgedcba"),
        ({"motors": dict(zip("abcdefg", range(7, 0, -1), strict=True))}, "gfedcba"),
        (dict(zip("6543210", "abcdefg", strict=True)), "gfedcba"),
        ({"l": [*"abcd"], "r": [*"abc"]}, ["l.a", "l.b", "l.c", "l.d", "r.a", "r.b", "r.c"]),
        ([*"abcdeff"], None),
        (["actions"], None),
        (None, None),
    ],
)
def test_names_are_read_in_each_form_that_datasets_use(videos, names, expected):
    edit_feature(videos, "action", names=names)
    assert open_dataset(videos).names("action") == (expected and tuple(expected))


def test_a_grey_camera_gives_three_equal_channels(images):
    grey = np.arange(48 * 64, dtype=np.uint8).reshape(48, 64)
    image = {"bytes": cv2.imencode(".png", grey)[1].tobytes(), "path": None}
    edit_table(images, column(CAMERAS[0], lambda _: [image] * 32))
    edit_feature(images, CAMERAS[0], shape=[48, 64, 1])
    seen = next(open_dataset(images).episode(1).observations({"scene": CAMERAS[0]}))
    np.testing.assert_array_equal(seen.frames["scene"], np.dstack([grey] * 3))


def test_an_image_is_turned_by_its_exif_orientation_as_in_lerobot(images):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)).save(
        file, "png", exif=exif
    )
    edit_table(images, column(CAMERAS[0], lambda _: [{"bytes": file.getvalue(), "path": None}] * 32))
    expected = LeRobotDataset("local/tiny", images)[0][CAMERAS[0]]
    (frame,) = open_dataset(images).camera(CAMERAS[0]).stream(np.arange(1))
    assert frame.shape == (64, 48, 3)
    assert torch.equal(torch.from_numpy(frame).permute(2, 0, 1) / 255, expected)


def test_a_video_faster_than_the_table_gives_the_frame_of_each_timestamp(videos):
    """Its frames are as bright as their number, and have few keyframes between them."""
    with av.open(next(videos.glob(f"videos/{CAMERAS[0]}/*/*.mp4")), "w") as video:
        stream = video.add_stream("libx264", 30, {"crf": "1", "g": "40"}, width=64, height=64)
        for number in range(96):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((64, 64, 3), 2 * number, np.uint8))))
        video.mux(stream.encode())
    camera = open_dataset(videos).camera(CAMERAS[0])
    for rows in (np.arange(32), np.array([31, 0, 7, 7, 14, 13])):
        np.testing.assert_allclose(camera.decode(rows).mean(axis=(1, 2, 3)), 6 * rows, atol=1.5)
        np.testing.assert_allclose([frame.mean() for frame in camera.stream(rows)], 6 * rows, atol=1.5)


def test_an_observations_history_stays_within_its_episode(saved, theirs):
    seen = open_dataset(saved["video"]).episode(1).observations({"a": CAMERAS[0]}, slice(0, 8, 2), history=4)
    windows = [[12, 12, 12, 12], [12, 12, 13, 14], [13, 14, 15, 16], [15, 16, 17, 18]]
    for now, rows in zip(seen, windows, strict=True):
        frames = torch.tensor(np.stack([each.frames["a"] for each in (*now.earlier, now)]))
        assert torch.equal(frames.permute(0, 3, 1, 2) / 255, theirs["video"][CAMERAS[0]][rows])


def refusal(folder, match):
    with pytest.raises(InputError, match=match) as error:
        open_dataset(folder)
    return str(error.value)


def test_a_split_state_is_joined_in_the_order_given(saved, images, theirs):
    split_state(images)
    dataset = open_dataset(images, SPLIT)
    assert_reads_as(dataset, theirs["image"])
    assert dataset.names(STATE) == (*"abcdefg", "observation.gripper")
    np.testing.assert_equal(dataset.statistics(STATE), open_dataset(saved["image"]).statistics(STATE))
    data = Demonstrations(images, load_policy(saved["pocket"]), keys={"state": SPLIT["state"][::-1]})
    assert torch.equal(data.samples[torch.arange(32)][STATE], theirs["image"][STATE].roll(1, 1))
    with pytest.raises(InputError, match=r"Did you mean 'observation\.joints'"):
        open_dataset(images, {"state": "observation.joint"})


def test_a_new_policy_for_openpis_keys_has_lerobots(images, tmp_path):
    as_openpi(images)
    policy = load_policy(export_policy(new_policy("pocket", images, TINY_POCKET), tmp_path / "policy"))
    assert [*policy.cameras.values()] == [f"observation.images.{OPENPI[key]}" for key in CAMERAS]
    assert Demonstrations(images, policy).cameras == {"scene": "image", "wrist": "wrist_image"}


def test_a_recording_with_one_camera_and_nested_names_trains_and_keeps_them(tmp_path):
    data = tiny_dataset(tmp_path / "data", cameras=CAMERAS[:1], lengths=[4], action_names=[[*"abcdefg"]])
    given = [f"data={data}", "trainer.max_steps=1", "trainer.batch_size=2"]
    run_command("fit", "recipe=pretrain", *given, "output=new", cwd=tmp_path)
    run_command("fit", "recipe=blackout", "policy=new/policy", *given, "output=tuned", cwd=tmp_path)
    assert load_policy(tmp_path / "tuned/policy").contract.action_names == tuple("abcdefg")


@pytest.mark.slow
def test_the_advice_for_a_split_state_works_in_every_command(saved, images, tmp_path):
    split_state(images)
    renumbered(images)
    edit_episodes(images, lambda table: table.drop("tasks"))
    keys = re.search("'(data_keys=.*)'", refusal(images, "no vector named"))[1]
    data, policy = [f"data={images}", keys], f"policy={saved['pocket']}"
    short = ["trainer.max_steps=1", "trainer.batch_size=2", "evaluate=false"]
    target = [f"target={saved['video']}", f"one_shot.target_keys={{state:{STATE}}}", "one_shot.episodes=1"]
    increments = f"increments=[{','.join(f'action_{entry}' for entry in range(7))}]"
    for command in (
        ["fit", "recipe=blackout", policy, *short, "output=tuned"],
        ["fit", "recipe=dart", policy, *short, *target, "one_shot.source_episodes=5", "output=adapted"],
        ["calibrate", policy, "methods=salt", "output=nominal"],
        ["export", policy, increments, "output=export"],
        ["dry_run", "export=export", "faults=[clean]", "output=dry"],
    ):
        run_command(*command, *data, cwd=tmp_path, status=int(command[0] == "dry_run"))  # It is untrained.
    assert describe_policy(tmp_path / "adapted/policy").state_dim == 8


def test_the_advice_for_unreadable_tasks_works(videos, theirs):
    write_tasks(videos, (0, INSTRUCTIONS[0]), (0, INSTRUCTIONS[1]))
    refusal(videos, "two columns: task_index, each number once, and task")
    write_tasks(videos, TASKS[0], index="task")
    refusal(videos, "no instruction for task_index 1.*Add its row")
    write_tasks(videos, *TASKS, index="task")
    assert_reads_as(open_dataset(videos), theirs["video"])


def test_the_advice_for_an_unlisted_episode_works(videos, theirs):
    edit_episodes(videos, lambda table: table.take([0, 2]))
    total = re.search(r"set total_frames to (\d+)", refusal(videos, "lacks episode 1"))[1]
    edit_info(videos, total_frames=int(total))
    with pytest.warns(UserWarning, match="9 rows .* are left out"):
        assert_reads_as(open_dataset(videos), theirs["video"], [*range(12), *range(21, 32)])


def named_files(message):
    return [Path(name) for name in re.findall(r"/\S+\.parquet", message)]


def test_the_advice_for_an_episode_listed_twice_works(videos, theirs):
    (file,) = videos.glob("meta/episodes/*/*.parquet")
    earlier = column("length", lambda _: [5])(pq.read_table(file).slice(2))
    pq.write_table(earlier, leftover := file.with_name("file-001.parquet"))
    assert named_files(refusal(videos, "lists episode 2 twice.*Delete the one")) == [file, leftover]
    leftover.unlink()
    assert_reads_as(open_dataset(videos), theirs["video"])


def test_the_advice_for_a_leftover_data_file_works(videos, theirs):
    (file,) = videos.glob("data/*/*.parquet")
    current = file.rename(file.with_name("file-001.parquet"))
    pq.write_table(pq.read_table(current).slice(0, 5), file)
    assert named_files(refusal(videos, "holds 17 frames of episode 0.*Delete the one")) == [file, current]
    file.unlink()
    assert_reads_as(open_dataset(videos), theirs["video"])


@pytest.mark.parametrize(
    ("edit", "earlier"), [(edit_table, lambda row: row), (edit_episodes, column("length", lambda _: [5]))]
)
def test_nobody_is_told_to_delete_an_episodes_only_file(videos, edit, earlier):
    edit(videos, lambda table: pa.concat_tables([earlier(table.slice(0, 1)), table]))
    assert "Delete" not in refusal(videos, "episode 0.*record the dataset again")


def test_the_advice_for_a_wrong_width_works(videos, theirs):
    edit_feature(videos, "action", shape=[6])
    refusal(videos, "gives action 6 entries.*Correct its shape")
    edit_feature(videos, "action", shape=[7])
    edit_table(
        videos, column("action", lambda rows: [rows[0][1:], [0, *rows[1]], *rows[2:]], pa.list_(pa.float32()))
    )
    refusal(videos, "not every row")


def test_lost_rows_are_refused(videos):
    edit_table(videos, lambda table: table.slice(0, 30))
    refusal(videos, "holds 9 frames of episode 2, where meta/episodes lists 11")


@pytest.mark.slow
def test_the_advice_for_a_value_that_is_not_finite_works(images, theirs, tmp_path):
    edit_table(images, column("action", lambda rows: [*rows[:13], [np.nan] * 7, *rows[14:]]))
    program, *arguments = shlex.split(refusal(images, "not finite").partition("episodes: ")[2])
    subprocess.run([Path(sys.executable).with_name(program), *arguments], cwd=tmp_path, check=True)
    assert_reads_as(open_dataset(tmp_path / "my data_finite"), theirs["image"], [*range(12), *range(21, 32)])
