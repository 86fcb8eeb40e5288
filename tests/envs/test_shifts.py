import numpy as np
import pytest

from vla_robust.envs.shifts import moved_camera


@pytest.mark.parametrize(
    ("viewpoint", "azimuth", "elevation"),
    [("small", 24.5, -3.4), ("medium", 56.8, -8.4), ("large", 118.4, -16.6)],
)
def test_the_camera_turns_by_the_angles_of_darts_code(viewpoint, azimuth, elevation):
    _, turn = moved_camera(np.array([0.659, 0, 1.610]), viewpoint)
    x, y, z = turn @ [1, 0, 0]
    assert np.degrees([np.arctan2(y, x), np.arcsin(z)]) == pytest.approx([azimuth, elevation], abs=0.1)
