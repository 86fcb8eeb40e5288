"""A made-up recording of a six-motor arm with two 640 × 480 cameras, in LeRobot's format, at any length.

Only a few takes are encoded. Each episode's video is a hard link to one of them, so 500 episodes take seconds
to make, and as long to read as any others. As in LeRobot's recordings, every second frame is a keyframe.
"""

import json
from pathlib import Path

import av
import cv2
import numpy as np
import pandas as pd

FPS, TAKES, SIZE = 30, 5, (640, 480)
MOTORS = [f"{name}.pos" for name in ("pan", "lift", "elbow", "flex", "roll", "gripper")]
CAMERAS = ("observation.images.front", "observation.images.wrist")
VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"


def motion(take, steps):
    rng = np.random.default_rng(take)
    return 40 * np.sin(np.arange(steps)[:, None] * rng.uniform(0.03, 0.09, 6) + rng.uniform(-0.3, 0.3, 6))


def room(rng):
    picture = cv2.resize(
        rng.integers(60, 200, (9, 12, 3), np.uint8), (1280, 960), interpolation=cv2.INTER_CUBIC
    )
    for corner in rng.integers(0, 1200, (400, 2)):
        far = corner + rng.integers(8, 90, 2)
        cv2.rectangle(picture, corner.tolist(), far.tolist(), rng.integers(20, 235, 3).tolist(), -1)
    return picture


def encode_takes(folder, steps):
    """The front camera sees an arm move in a room, and the wrist camera moves with it."""
    rng = np.random.default_rng(0)
    rooms, noise = [room(rng) for _ in CAMERAS], rng.integers(0, 5, (7, *SIZE[::-1], 3), np.uint8)
    for take, key in ((take, key) for take in range(TAKES) for key in CAMERAS):
        with av.open(folder / f"{key}{take}.mp4", "w") as video:
            stream = video.add_stream("libx264", FPS, {"preset": "ultrafast", "g": "2", "crf": "30"})
            (stream.width, stream.height), stream.thread_count = SIZE, 1
            for step, pose in enumerate(motion(take, steps)):
                x, y = (np.array(SIZE) // 2 + 3 * pose[:2] + pose[2:4]).astype(int).tolist()
                left, top = (x, y) if key == CAMERAS[1] else (0, 0)
                frame = rooms[CAMERAS.index(key)][top : top + SIZE[1], left : left + SIZE[0]].copy()
                if key == CAMERAS[0]:
                    cv2.line(frame, (320, 480), (x, y), (230, 120, 30), 40)
                video.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.add(frame, noise[step % 7]), "rgb24")))
            video.mux(stream.encode())


def write_recording(folder: Path, episodes: int, steps: int) -> Path:
    takes = folder.parent / f"takes_{steps}"
    if not takes.exists():
        takes.mkdir()
        encode_takes(takes, steps)
    rng, numbers = np.random.default_rng(1), np.arange(episodes)
    poses = np.stack([motion(number % TAKES, steps + 1) for number in numbers])
    poses = (poses + rng.normal(0, 0.02, poses.shape)).astype(np.float32)
    vectors = {"observation.state": poses[:, :-1].reshape(-1, 6), "action": poses[:, 1:].reshape(-1, 6)}
    frame = np.tile(np.arange(steps), episodes)
    rows = {"frame_index": frame, "episode_index": numbers.repeat(steps), "index": np.arange(len(frame))}
    rows |= {"timestamp": (frame / FPS).astype(np.float32), "task_index": 0 * frame}
    features = {key: {"dtype": str(each.dtype), "shape": [1], "names": None} for key, each in rows.items()}
    features |= {key: {"dtype": "float32", "shape": [6], "names": MOTORS} for key in vectors}
    listed = {"episode_index": numbers, "length": steps, "data/chunk_index": 0, "data/file_index": 0}
    listed |= {"dataset_from_index": numbers * steps, "dataset_to_index": (numbers + 1) * steps}
    for key in CAMERAS:
        features[key] = {
            "dtype": "video",
            "shape": [*SIZE[::-1], 3],
            "names": ["height", "width", "channels"],
        }
        place = {"chunk_index": 0, "file_index": numbers, "from_timestamp": 0.0, "to_timestamp": steps / FPS}
        listed |= {f"videos/{key}/{name}": value for name, value in place.items()}
        for number in numbers:
            file = folder / VIDEO.format(video_key=key, chunk_index=0, file_index=number)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.hardlink_to(takes / f"{key}{number % TAKES}.mp4")
    for name, table in {
        "data/chunk-000/file-000": pd.DataFrame(rows | {key: list(each) for key, each in vectors.items()}),
        "meta/episodes/chunk-000/file-000": pd.DataFrame(listed),
        "meta/tasks": pd.DataFrame({"task_index": [0]}, index=["wave the arm"]),
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        table.to_parquet(folder / f"{name}.parquet")
    info = {"codebase_version": "v3.0", "fps": FPS, "features": features, "video_path": VIDEO}
    info |= {"total_episodes": episodes, "total_frames": len(frame), "total_tasks": 1}
    (folder / "meta/info.json").write_text(json.dumps(info))
    return folder
