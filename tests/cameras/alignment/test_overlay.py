import numpy as np
from PIL import Image

from vla_robust.cameras.alignment.overlay import draw_views, overlay


def test_the_overlay_is_grey_but_where_something_moved():
    source, target = np.full((2, 4, 6, 3), 50, np.uint8)
    source[1, 1], target[1, 3] = 200, 200
    expected = np.full((4, 6, 3), 50)
    expected[1, 1], expected[1, 3] = (200, 50, 200), (50, 200, 50)
    np.testing.assert_array_equal(overlay(source, target), expected)


def test_each_camera_gets_a_row_whatever_its_frames_sizes(tmp_path):
    def frames(height, width, level):
        return {role: np.full((height, width, 3), level, np.uint8) for role in ("scene", "wrist")}

    file = draw_views({"a": [frames(48, 64, 10), frames(96, 128, 90)]}, tmp_path / "views.png")
    sheet = np.asarray(Image.open(file))
    centres = sheet[len(sheet) // 4 :: len(sheet) // 2, sheet.shape[1] // 6 :: sheet.shape[1] // 3]
    assert centres.tolist() == [[[10, 10, 10], [90, 90, 90], [10, 90, 10]]] * 2
