"""Copy some episodes of a dataset, losslessly, into a small dataset of their own."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from lerobot.datasets import LeRobotDataset

from vla_robust.core.atomic import atomic_folder
from vla_robust.core.observation import ACTION, STATE, Observation
from vla_robust.data.source import DatasetSource


def copy_episodes(
    dataset: DatasetSource,
    episodes: Sequence[int],
    cameras: Mapping[str, str],
    output: Path,
    edit: Callable[[Iterable[Observation]], Iterable[Observation]] = iter,
) -> Path:
    """Write `output` atomically, unless it exists. `cameras` maps the copy's keys to the dataset's.

    Frames are stored as images, since cutting a video would compress it a second time. `edit` may change
    each episode's observations.
    """
    if output.exists():
        return output
    dataset.fetch()
    features = {
        key: {"dtype": "float32", "shape": (dataset.width(key),), "names": dataset.names(key)}
        for key in (STATE, ACTION)
    } | {
        name: {"dtype": "image", "shape": dataset.frame_shape(key), "names": ("height", "width", "channels")}
        for name, key in cameras.items()
    }
    with atomic_folder(output) as draft:
        copy = LeRobotDataset.create(
            "local/excerpt", dataset.fps, features, draft, use_videos=False, video_backend="pyav"
        )
        for episode in map(dataset.episode, episodes):
            for seen, action in zip(edit(episode.observations(cameras)), episode.actions, strict=True):
                copy.add_frame({"task": seen.instruction, STATE: seen.state, ACTION: action, **seen.frames})
            copy.save_episode()
        copy.finalize()
    return output
