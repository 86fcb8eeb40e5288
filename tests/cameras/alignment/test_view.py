import numpy as np
import pytest

from vla_robust.cameras.alignment.view import median


@pytest.mark.parametrize("count", [1, 2, 7, 8, 300])
def test_the_median_is_the_middle_of_the_sorted_values(count):
    frames = np.random.default_rng(count).integers(256, size=(count, 5, 6, 3), dtype=np.uint8)
    frames[:, 0], frames[:, 1] = 0, 255
    found = median(frames)
    assert found.dtype == np.uint8 and np.array_equal(found, np.sort(frames, axis=0)[count // 2])
