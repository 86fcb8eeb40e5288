"""Decode all the frames of one camera, straight into one array."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import pyarrow.parquet as pq

from vla_robust.errors import InputError
from vla_robust.training.source import data_files

_ROWS_PER_READ = 512


def frame_shape(metadata: Any, key: str) -> tuple[int, int, int]:
    """Height, width and 3, whichever way round the dataset declares them."""
    shape = tuple(metadata.features[key]["shape"])
    height, width = shape[1:] if shape[0] == 3 else shape[:2]
    return height, width, 3


def decode_images(metadata: Any, key: str) -> np.ndarray:
    """Frames × height × width × 3, uint8, from the images that the data files embed."""
    frames = np.empty((metadata.total_frames, *frame_shape(metadata, key)), np.uint8)
    row = 0
    for file in data_files(metadata):
        for rows in pq.ParquetFile(file).iter_batches(_ROWS_PER_READ, columns=[key], use_threads=False):
            for encoded in rows.column(0).field("bytes").to_pylist():
                flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
                frame = cv2.imdecode(np.frombuffer(encoded, np.uint8), flags) if encoded else None
                _check_frame(frame, frames, f"frame {row} of {key} in {file}")
                cv2.cvtColor(frame, cv2.COLOR_BGR2RGB, dst=frames[row])
                row += 1
    return frames


def decode_videos(metadata: Any, key: str, episodes: np.ndarray, timestamps: np.ndarray) -> np.ndarray:
    """The same from videos, each read once from its start. The last two arguments have an entry per frame."""
    frames = np.empty((metadata.total_frames, *frame_shape(metadata, key)), np.uint8)
    starts = np.asarray(metadata.episodes[f"videos/{key}/from_timestamp"][:])
    ticks = np.rint((starts[episodes] + timestamps) * metadata.fps).astype(int)
    files = [metadata.root / metadata.get_video_file_path(episode, key) for episode in range(len(starts))]
    wanted: dict[Path, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, (episode, tick) in enumerate(zip(episodes.tolist(), ticks.tolist(), strict=True)):
        wanted[files[episode]][tick].append(row)
    for file, rows_at in wanted.items():
        try:
            with av.open(file) as video:
                video.streams.video[0].thread_type = "AUTO"
                for frame in video.decode(video=0):
                    if rows := rows_at.pop(round(frame.time * metadata.fps), None):
                        pixels = frame.to_ndarray(format="rgb24")
                        _check_frame(pixels, frames, f"the frame at {frame.time:.2f} s in {file}")
                        frames[rows] = pixels
        except av.FFmpegError as error:
            raise InputError(f"Cannot decode {file}: {error}. Copy or download the dataset again.") from error
        if rows_at:
            raise InputError(
                f"{file} lacks {len(rows_at)} frames that the dataset lists, the first at "
                f"{min(rows_at) / metadata.fps:.2f} s. Copy, download or record the dataset again."
            )
    return frames


def _check_frame(frame: np.ndarray | None, frames: np.ndarray, name: str) -> None:
    if frame is None or frame.shape != frames.shape[1:]:
        fault = "is not a readable image" if frame is None else f"has the shape {frame.shape}"
        raise InputError(
            f"In the dataset, {name} {fault}, where meta/info.json promises {frames.shape[1:]}. "
            "Copy, download or record the dataset again."
        )
