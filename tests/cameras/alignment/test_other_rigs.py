"""Cameras and tables unlike ours."""

from dataclasses import replace

import numpy as np

from tests.cameras.alignment.scenes import episode, frame, plain_reference, shifted
from vla_robust.cameras.alignment import Reference, Tracker


def test_a_grey_upright_camera_of_an_odd_size_needs_only_one_short_episode():
    def grey(images):
        return images[..., :1].swapaxes(-3, -2).repeat(3, axis=-1)

    known = Reference.learn([grey(episode(0, steps=2, size=(75, 101)))])
    placement = Tracker(known).update(image := grey(frame(9, 0, shifted(30), (75, 101))))
    assert placement.directions() == ["tilt it down"] and placement.undo(image).shape == (101, 75, 3)


def test_a_table_with_only_things_of_new_colours_is_lost_and_no_error(tabletop):
    known = plain_reference(tabletop)
    image = np.full((64, 64, 3), known.layout.table, np.uint8)
    image[30:36, 30:36] = 0, 255, 255
    all_red = replace(known.layout, colours=0 * known.layout.colours)
    assert all_red.estimate(image) is None
