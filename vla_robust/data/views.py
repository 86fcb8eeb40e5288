"""What a dataset shows of where its fixed cameras stand."""

from collections.abc import Mapping, Sequence

import numpy as np

from vla_robust.cameras.alignment import Reference
from vla_robust.cameras.alignment.grouping import MOST_EPISODES
from vla_robust.cameras.alignment.reference import FRAMES, sampled, spread
from vla_robust.data.source import DatasetSource


def sample_episode(dataset: DatasetSource, key: str, number: int) -> np.ndarray:
    """A few of its frames, as a `Reference` reads them."""
    camera, rows = dataset.camera(key), np.array(dataset.episodes[number])
    return sampled(list(camera.stream(rows[spread(len(rows), FRAMES)])))


def learn_references(
    dataset: DatasetSource, cameras: Mapping[str, str], numbers: Sequence[int]
) -> dict[str, Reference]:
    """`cameras` maps names to the dataset's keys. One whose view keeps changing is left out."""
    chosen = [sorted(numbers)[index] for index in spread(len(numbers), MOST_EPISODES)]
    learned = {
        name: Reference.learn([sample_episode(dataset, key, number) for number in chosen])
        for name, key in cameras.items()
    }
    return {name: reference for name, reference in learned.items() if reference}
