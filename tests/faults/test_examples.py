from pathlib import Path

import numpy as np
import pytest

from examples import camera_faults
from vla_robust.faults import make_faults

LABELS = ["motor_stripes", "torn_rows", "lamp_flare", "swapped_chroma"]


def test_the_example_file_builds():
    faults = make_faults([str(Path(camera_faults.__file__).with_suffix(".yaml"))])
    assert [fault.label for fault in faults] == LABELS


@pytest.mark.parametrize("shape", [(64, 64, 3), (75, 121, 3)])
@pytest.mark.parametrize("label", LABELS)
def test_an_example_changes_the_frame_repeatably_and_keeps_its_format(label, shape):
    image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    first, second = (getattr(camera_faults, label)(image.copy(), np.random.default_rng(1)) for _ in range(2))
    assert (first.shape, first.dtype) == (shape, np.uint8)
    assert not np.array_equal(first, image)
    assert np.array_equal(first, second)
