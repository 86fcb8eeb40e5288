"""A LeRobot v3 dataset as every command reads it: validated once, and in one form whoever wrote it."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from vla_robust.core.numbers import check_positive
from vla_robust.core.observation import ACTION, STATE
from vla_robust.core.sources import digest
from vla_robust.data.decoding import Camera, Images, Videos
from vla_robust.data.digest import file_digests
from vla_robust.data.episode import Episode
from vla_robust.data.features import Keys, choose_columns, colour_cameras, declared_shape, entry_names
from vla_robust.data.finding import Location, find_dataset
from vla_robust.data.metadata import AGAIN, EPISODES, INFO, STATS, TASKS, parquet_files, read_metadata
from vla_robust.data.rows import Rows, episode_ranges, read_rows
from vla_robust.errors import InputError

_QUANTILES = {"min": 0.0, "q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99, "max": 1.0}


def open_dataset(
    source: "str | Path | DatasetSource",
    keys: Keys | None = None,
    fps: float | None = None,
    renames: Mapping[str, str] | None = None,
) -> "DatasetSource":
    """A folder, or `owner/name[@revision]` in LeRobot's home folder or on the Hub.

    Args:
        keys: `state` and `action` to the column or columns that hold them, unless those are LeRobot's or
            openpi's.
        fps: the rate at which it was really recorded, if its label is wrong.
        renames: a policy's rename map. A column that it was trained on is preferred to the usual ones.
    """
    if isinstance(source, DatasetSource):
        return source
    return DatasetSource(find_dataset(source), keys, fps, renames)


class DatasetSource:
    """An open dataset. The keys STATE and ACTION name its two vectors, whatever its columns are called.

    For a Hub dataset, only the metadata is downloaded until `rows` or frames are read.
    """

    def __init__(
        self,
        location: Location,
        keys: Keys | None = None,
        fps: float | None = None,
        renames: Mapping[str, str] | None = None,
    ) -> None:
        check_positive("data_fps", fps)
        self.location, self.root = location, location.root
        self.meta = read_metadata(location)
        self._features = self.meta.info.features
        self.columns = choose_columns(self._features, keys, renames or {}, str(location))
        """STATE and ACTION to the columns that make them up."""
        self.fps: float = fps or self.meta.info.fps
        self.cameras = colour_cameras(self._features)
        self.episodes = episode_ranges(self.meta.episodes["length"].to_dict())
        """Each episode's number to its rows. The numbers ascend, and may have gaps."""
        self._rows: Rows | None = None
        self._cameras: dict[str, Camera] = {}
        if location.repo is None:
            self.fetch()

    def __str__(self) -> str:
        return str(self.location)

    def fetch(self) -> Rows:
        """Download what is missing, and check it."""
        if self._rows is None:
            self.location.download()
            rows = read_rows(self.meta, self.columns)
            if missing := [file for file in self._videos() if not file.is_file()]:
                raise InputError(f"The dataset's video {missing[0]} is missing. {AGAIN}")
            self.episodes = episode_ranges(dict(zip(*np.unique_counts(rows.episodes), strict=True)))
            self._rows = rows
        return self._rows

    @property
    def rows(self) -> Rows:
        return self.fetch()

    @property
    def frames(self) -> int:
        return next(reversed(self.episodes.values())).stop

    def width(self, key: str) -> int:
        return sum(self._widths(key))

    def names(self, key: str) -> tuple[str, ...] | None:
        """The names of the entries of STATE or ACTION. None unless each has a unique one."""
        return entry_names(self._features, self.columns[key], self._widths(key))

    def frame_shape(self, key: str) -> tuple[int, int, int]:
        """Height, width and 3: the decoded shape, or the declared one until the frames are downloaded."""
        return declared_shape(self._features[key]) if self._rows is None else self.camera(key).shape

    def camera(self, key: str) -> Camera:
        if key not in self._cameras:
            kind = Videos if self._features[key]["dtype"] == "video" else Images
            self._cameras[key] = kind(self.meta, self.rows, key)
        return self._cameras[key]

    def check_episodes(self, numbers: Iterable[int]) -> None:
        if missing := [number for number in numbers if number not in self.episodes]:
            raise InputError(
                f"The dataset {self} has no episode {missing[0]}. Its {len(self.episodes)} episodes are "
                f"numbered from {min(self.episodes)} to {max(self.episodes)}."
            )

    def episode(self, number: int) -> Episode:
        rows, span = self.rows, self.episodes[number]
        arrays = (rows.vectors[STATE], rows.vectors[ACTION], rows.instructions)
        return Episode(self, number, *(array[span.start : span.stop].copy() for array in arrays))

    def stored_statistics(self, key: str) -> dict[str, np.ndarray]:
        """The entries of meta/stats.json for STATE, ACTION or a camera, if finite and of the right size."""
        if key not in self.columns:
            return {name: each for name, each in self.meta.stats.get(key, {}).items() if _finite(each)}
        parts = [self.meta.stats.get(column, {}) for column in self.columns[key]]
        joined = {
            name: np.concatenate([part[name].ravel() for part in parts])
            for name in parts[0]
            if all(name in part and _finite(part[name]) for part in parts)
        }
        count = {"count": parts[0]["count"]} if "count" in joined else {}
        return {name: each for name, each in joined.items() if len(each) == self.width(key)} | count

    def statistics(self, key: str) -> dict[str, np.ndarray]:
        """For STATE or ACTION: the stored statistics, as LeRobot uses, with missing ones computed."""
        stored = self.stored_statistics(key)
        if stored.keys() >= {"mean", "std", *_QUANTILES}:
            return stored
        values = self.rows.vectors[key].astype(float)
        quantiles = dict(zip(_QUANTILES, np.quantile(values, [*_QUANTILES.values()], axis=0), strict=True))
        return {"mean": values.mean(axis=0), "std": values.std(axis=0), **quantiles} | stored

    @cached_property
    def digests(self) -> dict[str, str]:
        """A content hash for each part of the dataset and for how it is read. The path plays no part."""
        reading = {"columns": digest(repr(self.columns).encode()), "fps": f"{self.fps:g}"}
        if self.location.repo:
            return {"commit": self.root.name, **reading}
        root = self.root
        files = {
            "info": [root / INFO],
            "instructions": [root / TASKS],
            "statistics": [*root.glob(STATS)],
            "episodes": parquet_files(root / EPISODES),
            "tables": parquet_files(root / "data"),
            "frames": [*self._videos(), *sorted(filter(Path.is_file, root.glob("images/**/*")))],
        }
        return file_digests(root, files) | reading

    def _widths(self, key: str) -> list[int]:
        return [math.prod(self._features[column]["shape"]) for column in self.columns[key]]

    def _videos(self) -> list[Path]:
        keys = [key for key in self.cameras if self._features[key]["dtype"] == "video"]
        return sorted({file for key in keys for file, _ in self.meta.videos(key).values()})


def _finite(values: np.ndarray) -> bool:
    return values.dtype.kind in "fiub" and bool(np.isfinite(values).all())
