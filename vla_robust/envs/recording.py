"""Records demonstrations as a LeRobotDataset.

`LeRobotDataset.add_frame` costs several times as much as simulating a tabletop frame, and a killed writer
leaves an unreadable file. So each episode is written whole, as a data file of its own, and LeRobot writes the
metadata at the end. A stopped recording resumes from its last episode.
"""

import io
import json
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from vla_robust.core.atomic import atomic_file, atomic_folder
from vla_robust.core.files import cache_folder, claim
from vla_robust.core.observation import ACTION, STATE
from vla_robust.core.progress import ProgressBar
from vla_robust.core.rig import fixed_cameras
from vla_robust.core.scene import NO_SHIFT, CameraMove, SceneShift
from vla_robust.core.seeding import keyed_rng, keyed_seed
from vla_robust.core.sources import own_code, versions
from vla_robust.envs.base import Env, EnvConfig, EnvSpec, environment_code
from vla_robust.envs.demonstrations import Recording, demonstrate
from vla_robust.envs.graphics import render_gpu
from vla_robust.envs.parallel import on_simulators
from vla_robust.errors import check_choice

FORMAT = 1
FILES_PER_CHUNK = 1000
FRAMES_FOR_STATISTICS = 4
VIEW_SEVERITY = 5
"""The largest `bump` that comes with an `orbit`."""
Columns = dict[str, list[Any]]


def record(
    env: EnvConfig,
    recording: Recording,
    output: Path,
    only: str | None = None,
    shift: SceneShift = NO_SHIFT,
    *,
    wait: bool = False,
    workers: int = 0,
) -> Path:
    """Write the dataset to `output`, or finish the one that the same call began there.

    `only` names the one task to record. `shift` changes the frames, and no placement or action.
    `workers` are processes, as for `on_simulators`. Their number changes nothing in the dataset.
    """
    spec = env.describe()
    if only is not None:
        tasks = {task.name: task for task in spec.tasks}
        check_choice("task", only, tasks)
        spec = replace(spec, tasks=(tasks[only],))
    with claim(output, recording_manifest(env, recording, only, shift), wait):
        if (output / "meta").exists():
            return output
        paths = [output / _data_path(index) for index in range(recording.episodes)]
        missing = [index for index, path in enumerate(paths) if not path.exists()]
        episodes = on_simulators(
            env, partial(_columns, spec, recording, shift), missing, workers, render_gpu()
        )
        first_frame = 0
        with closing(episodes), ProgressBar("Recording demonstrations", len(paths), "episode") as progress:
            for index, path in enumerate(paths):
                if not path.exists():
                    table = _table(next(episodes), spec, index, first_frame)
                    with atomic_file(path) as draft:
                        pq.write_table(table, draft)
                first_frame += pq.read_metadata(path).num_rows
                progress.advance()
        _write_metadata(output, paths, spec, _features(spec, pq.read_table(paths[0]).to_pydict()))
    return output


def cached_demonstrations(
    env: EnvConfig, recording: Recording, only: str | None = None, shift: SceneShift = NO_SHIFT
) -> Path:
    """The folder of these demonstrations in the cache. They are recorded on first use."""
    manifest = recording_manifest(env, recording, only, shift)
    name = f"{env.describe().name}-{keyed_seed(json.dumps(manifest, sort_keys=True)):x}"
    return record(env, recording, cache_folder() / "demonstrations" / name, only, shift, wait=True)


def recording_manifest(
    env: EnvConfig, recording: Recording, only: str | None = None, shift: SceneShift = NO_SHIFT
) -> dict[str, Any]:
    spec = env.describe()
    spec.require("expert", "Recording demonstrations")
    if shift != NO_SHIFT:
        spec.require("scene_shifts", "Recording a shifted scene")
    if recording.orbit:
        spec.require("camera_moves", "Recording from several views")
    settings = {"env": {"name": spec.name, "version": spec.version, **asdict(env)}, **asdict(recording)}
    return {
        "kind": "collect",
        "format": FORMAT,
        "settings": settings | {"task": only, "shift": None if shift == NO_SHIFT else asdict(shift)},
        "code": {
            "demonstrations": own_code("envs.recording") | versions("mujoco"),
            "env": environment_code(env),
        },
    }


def _own_view(spec: EnvSpec, recording: Recording, index: int, shift: SceneShift) -> SceneShift:
    if not recording.orbit or index % 3 == 0:
        return shift
    rng, bumped = keyed_rng("view", recording.seed, index), []
    for name in fixed_cameras(spec.cameras):
        bump = CameraMove.drawn(rng.uniform(0, VIEW_SEVERITY), rng)
        bumped.append((name, replace(bump, orbit=rng.uniform(-recording.orbit, recording.orbit))))
    return replace(shift, bumped=tuple(bumped))


def _data_path(index: int) -> str:
    from lerobot.datasets.utils import DEFAULT_DATA_PATH

    chunk, file = divmod(index, FILES_PER_CHUNK)
    return DEFAULT_DATA_PATH.format(chunk_index=chunk, file_index=file)


def _features(spec: EnvSpec, columns: Columns) -> dict[str, dict[str, Any]]:
    images = {
        key: {
            "dtype": "image",
            "shape": (*Image.open(io.BytesIO(columns[key][0]["bytes"])).size[::-1], 3),
            "names": ["height", "width", "channels"],
        }
        for key in spec.cameras.values()
    }
    vectors = {STATE: spec.state_names, ACTION: spec.action_names}
    return images | {
        key: {"dtype": "float32", "shape": (len(names),), "names": list(names)}
        for key, names in vectors.items()
    }


def _instructions(spec: EnvSpec) -> list[str]:
    return list(dict.fromkeys(task.instruction for task in spec.tasks))


def _columns(spec: EnvSpec, recording: Recording, shift: SceneShift, simulator: Env, index: int) -> Columns:
    """Of the dataset's episode `index`, without those that depend on the episodes before it."""
    episode, task = divmod(index, len(spec.tasks))
    view = _own_view(spec, recording, index, shift)
    steps = demonstrate(
        simulator, spec.tasks[task], episode, recording.seed, recording.push_rate, view, recording.extra_steps
    )
    return {
        key: [{"bytes": _png(seen.frames[name], recording.stored_size), "path": None} for seen, _ in steps]
        for name, key in spec.cameras.items()
    } | {
        STATE: [seen.state.tolist() for seen, _ in steps],
        ACTION: [action.tolist() for _, action in steps],
        "task_index": [_instructions(spec).index(steps[0][0].instruction)] * len(steps),
    }


def _table(columns: Columns, spec: EnvSpec, index: int, first_frame: int) -> pa.Table:
    from lerobot.datasets.feature_utils import get_hf_features_from_features
    from lerobot.utils.constants import DEFAULT_FEATURES

    frames = np.arange(len(columns[ACTION]))
    places = {
        "timestamp": (frames / spec.fps).tolist(),
        "frame_index": frames.tolist(),
        "episode_index": [index] * len(frames),
        "index": (first_frame + frames).tolist(),
    }
    schema = get_hf_features_from_features(_features(spec, columns) | DEFAULT_FEATURES).arrow_schema
    return pa.table(columns | places, schema=schema)


def _png(frame: np.ndarray, size: int | None) -> bytes:
    buffer, image = io.BytesIO(), Image.fromarray(frame)
    image.resize((size, size) if size else image.size, Image.Resampling.BOX).save(
        buffer, "png", compress_level=1
    )
    return buffer.getvalue()


def _write_metadata(output: Path, paths: list[Path], spec: EnvSpec, features: dict[str, Any]) -> None:
    from lerobot.datasets import LeRobotDatasetMetadata
    from lerobot.datasets.compute_stats import DEFAULT_QUANTILES
    from lerobot.datasets.io_utils import write_stats

    with atomic_folder(output / "meta") as draft:
        meta = LeRobotDatasetMetadata.create(
            spec.name, spec.fps, features, spec.name, draft.parent, False, chunks_size=FILES_PER_CHUNK
        )
        for index, path in enumerate(paths):
            table = pq.read_table(path)
            instructions = [spec.tasks[index % len(spec.tasks)].instruction]
            meta.save_episode_tasks(instructions)
            chunk, file = divmod(index, FILES_PER_CHUNK)
            place = {"data/chunk_index": chunk, "data/file_index": file}
            meta.save_episode(index, len(table), instructions, _statistics(table, meta.features), place)
        meta.finalize()
        # LeRobot merges the episodes' quantiles, which does not give those of the dataset.
        for key in (STATE, ACTION):
            values = np.array(pq.read_table(paths, columns=[key])[key].to_pylist())
            meta.stats[key] |= {
                f"q{round(100 * q):02}": np.quantile(values, q, axis=0) for q in DEFAULT_QUANTILES
            }
        write_stats(meta.stats, meta.root)


def _statistics(table: pa.Table, features: dict[str, Any]) -> dict[str, dict[str, np.ndarray]]:
    from lerobot.datasets.compute_stats import compute_episode_stats

    sample = table.take(np.linspace(0, len(table) - 1, FRAMES_FOR_STATISTICS).astype(int))
    columns = {
        key: [io.BytesIO(cell["bytes"]) for cell in sample[key].to_pylist()]
        if feature["dtype"] == "image"
        else np.array(table[key].to_pylist(), dtype=feature["dtype"])
        for key, feature in features.items()
    }
    return compute_episode_stats(columns, features)
