"""On the tabletop, whose camera really moves. The oracle is what the unmoved camera shows."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from tests.cameras.alignment.scenes import plain_reference, red_cube, simulated
from vla_robust.cameras.alignment import Tracker
from vla_robust.core.scene import NO_SHIFT, CameraMove, SceneShift
from vla_robust.faults import corrupt

STATES = range(20, 24)


def bumped(**move):
    return SceneShift(bumped=(("scene", CameraMove(**move)),))


def view(env, state, shift=NO_SHIFT):
    return env.reset("red_on_tray", state, 100, shift).frames["scene"]


def after_bump(env, shift, state=20):
    tracker = Tracker(plain_reference(env))
    tracker.update(buffer := view(env, state))
    buffer[:] = view(env, state, shift)
    return tracker.update(buffer), buffer


@pytest.mark.parametrize("state", STATES)
def test_a_bump_is_measured_against_the_frame_before_it(tabletop, state):
    placement, moved = after_bump(tabletop, bumped(turn=(-3, 4, 5), shift=(0.03, 0, 0.02)), state)
    assert placement.basis == "matched"
    assert red_cube(placement.undo(moved)) == pytest.approx(red_cube(view(tabletop, state)), abs=1)


@pytest.mark.parametrize("viewpoint", ["small", "medium", "large"])
def test_a_move_before_the_start_gets_a_warp_that_is_marked_as_rough(tabletop, viewpoint):
    errors = []
    for state in STATES:
        placement = Tracker(plain_reference(tabletop)).update(
            moved := view(tabletop, state, SceneShift(viewpoint))
        )
        assert placement.basis != "matched"
        if not placement.lost:
            errors.append(np.linalg.norm(red_cube(placement.undo(moved)) - red_cube(view(tabletop, state))))
    assert len(errors) >= 3 and max(errors) < 7


def test_without_a_layout_such_a_move_is_lost(tabletop):
    tracker = Tracker(replace(plain_reference(tabletop), layout=None))
    assert tracker.update(view(tabletop, 20, SceneShift("medium"))).lost


@pytest.mark.parametrize("onset", [0, 2])
def test_a_hand_other_light_missing_objects_and_blur_raise_no_alarm(tabletop, onset):
    rng = np.random.default_rng(0)
    changes = [
        lambda image: cv2.line(image.copy(), (0, 4), (45, 8), (215, 160, 130), 14),
        lambda image: cv2.line(image.copy(), (63, 63), (30, 35), (215, 160, 130), 16),
        lambda image: (image * [0.7, 0.55, 0.4]).astype(np.uint8),
        *(
            lambda image, n=n: corrupt(image, n, 4, rng)
            for n in ("motion_blur", "glass_blur", "zoom_blur", "fog")
        ),
    ]
    shifts = [SceneShift(light=True), SceneShift(hidden=(("scene", "objects"),))]
    clean, *others = (
        [seen.frames["scene"] for seen in simulated(tabletop, 20, 4, 8, each)] for each in (NO_SHIFT, *shifts)
    )
    for number, changed in enumerate([*([*map(change, clean)] for change in changes), *others]):
        tracker = Tracker(plain_reference(tabletop))
        placements = [tracker.update(image) for image in clean[:onset] + changed[onset:]]
        assert not any(each.moved or each.lost for each in placements), number


@pytest.mark.parametrize(
    ("move", "direction"),
    [
        ({"turn": (0, 4, 0)}, "turn it left"),
        ({"turn": (0, -4, 0)}, "turn it right"),
        ({"turn": (4, 0, 0)}, "tilt it down"),
        ({"turn": (-3, 0, 0)}, "tilt it up"),
        ({"turn": (0, 0, 9)}, "roll it anticlockwise"),
        ({"turn": (0, 0, -9)}, "roll it clockwise"),
        ({"shift": (0, 0, 0.1)}, "move it back"),
        ({"shift": (0, 0, -0.1)}, "move it closer"),
        ({"orbit": 12}, "carry it to the left"),
        ({"orbit": -12}, "carry it to the right"),
    ],
)
def test_the_directions_undo_what_the_camera_did(tabletop, move, direction):
    """The camera stands on the x axis and faces the origin, so a positive orbit takes it to its right."""
    placement, _ = after_bump(tabletop, bumped(**move))
    assert placement.directions()[0] == direction
