"""Two ways to turn frame numbers into the same batch: from memory, and from LeRobot's own reader."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from lerobot.datasets import LeRobotDataset
from lerobot.datasets.video_utils import FrameTimestampError
from lerobot.utils.constants import ACTION, OBS_STATE
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from vla_robust.errors import InputError
from vla_robust.training.decoding import decode_images, decode_videos
from vla_robust.training.source import data_files

IS_PAD = f"{ACTION}_is_pad"

Batch = dict[str, Any]
"""As LeRobot's: frames B × 3 × height × width, the state, actions B × H × A, their padding and the tasks."""


class MemorySamples(Dataset):
    """Everything decoded once. `cameras` maps a batch's keys to the dataset's."""

    def __init__(self, metadata: Any, cameras: Mapping[str, str], chunk_size: int) -> None:
        columns = read_columns(metadata)
        episodes = columns["episode_index"]
        self._state = torch.tensor(columns[OBS_STATE], dtype=torch.float32).view(len(episodes), -1)
        self._actions = torch.tensor(columns[ACTION], dtype=torch.float32).view(len(episodes), -1)
        self._last = torch.tensor(np.searchsorted(episodes, episodes, side="right") - 1)
        self._tasks = np.array([*map(str, metadata.tasks.index)], dtype=object)[columns["task_index"]]
        self._offsets = torch.arange(chunk_size)

        def decode(key: str) -> Tensor:
            if key in metadata.video_keys:
                return torch.from_numpy(decode_videos(metadata, key, episodes, columns["timestamp"]))
            return torch.from_numpy(decode_images(metadata, key))

        with ThreadPoolExecutor() as threads:  # Both decoders release the interpreter's lock.
            self._frames = dict(zip(cameras, threads.map(decode, cameras.values()), strict=True))

    def __getitem__(self, rows: Tensor) -> Batch:
        steps, last = rows[:, None] + self._offsets, self._last[rows, None]
        return {
            **{
                name: frames.index_select(0, rows).permute(0, 3, 1, 2)
                for name, frames in self._frames.items()
            },
            OBS_STATE: self._state[rows],
            ACTION: self._actions[torch.minimum(steps, last)],
            IS_PAD: steps > last,
            "task": self._tasks[rows.numpy()].tolist(),
        }


class DiskSamples(Dataset):
    """Decoded when asked for, by PyAV: LeRobot's default decoder needs the system's FFmpeg."""

    def __init__(self, metadata: Any, cameras: Mapping[str, str], chunk_size: int) -> None:
        read_columns(metadata)
        self._cameras = dict(cameras)
        self._dataset = LeRobotDataset(
            metadata.repo_id,
            metadata.root,
            delta_timestamps={ACTION: [step / metadata.fps for step in range(chunk_size)]},
            video_backend="pyav",
            return_uint8=True,
        )

    def __getitem__(self, rows: Tensor) -> Batch:
        try:
            items = self._dataset.__getitems__(rows.tolist())
        except (av.FFmpegError, OSError, FrameTimestampError) as error:
            raise InputError(
                f"Cannot decode a frame of {self._dataset.root}: {error}. Copy or download the dataset again."
            ) from error
        keys = self._cameras | {key: key for key in (OBS_STATE, ACTION, IS_PAD, "task")}
        batch = {name: default_collate([item[key] for item in items]) for name, key in keys.items()}
        for name in self._cameras:  # Only videos come as uint8.
            if batch[name].is_floating_point():
                batch[name] = batch[name].mul_(255).round_().byte()
        # LeRobot drops the last axis of a feature with a single entry.
        batch[OBS_STATE] = batch[OBS_STATE].view(len(rows), -1)
        batch[ACTION] = batch[ACTION].view(*batch[IS_PAD].shape, -1)
        return batch


def read_columns(metadata: Any) -> dict[str, np.ndarray]:
    """All that a sample needs but its frames, flat and checked."""
    names = [OBS_STATE, ACTION, "episode_index", "task_index", "timestamp"]
    parts: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for file in data_files(metadata):
        table = pq.ParquetFile(file).read(columns=names)
        if missing := [name for name in names if name not in table.column_names]:
            raise InputError(
                f"{file} has no column {missing[0]}. Copy, download or record the dataset again."
            )
        for name in names:
            column = table[name].combine_chunks()
            flat = column.flatten() if pa.types.is_nested(column.type) else column
            parts[name].append(flat.to_numpy(zero_copy_only=False))
    columns = {name: np.concatenate(part) for name, part in parts.items()}
    lengths = metadata.episodes["length"][:]
    if not np.array_equal(columns["episode_index"], np.repeat(np.arange(len(lengths)), lengths)):
        raise InputError(
            f"The rows under {metadata.root / 'data'} are not the episodes that meta/episodes lists, in its "
            "order. Copy, download or record the dataset again."
        )
    for name in (OBS_STATE, ACTION):
        finite = np.isfinite(columns[name]).reshape(metadata.total_frames, -1).all(axis=1)
        if not finite.all():
            raise InputError(
                f"The {name} of episode {columns['episode_index'][finite.argmin()]} in {metadata.root} is "
                "not finite. Delete that episode with `lerobot-edit-dataset`."
            )
    return columns
