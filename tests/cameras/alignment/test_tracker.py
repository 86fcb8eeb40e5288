"""On a textured table, against warps that are known."""

import cv2
import numpy as np
import pytest

from tests.cameras.alignment.scenes import episode, frame, moved_corners, reference, room, shifted
from vla_robust.cameras.alignment import Reference, Tracker
from vla_robust.cameras.alignment.reference import pack, unpack
from vla_robust.cameras.alignment.warps import in_pixels
from vla_robust.faults import corrupt

CORNERS = np.float32([[[0, 0], [319, 0], [319, 239], [0, 239]]])


def relit(image):
    ramp = np.linspace(0.45, 1.1, image.shape[1])[:, None] * [1.1, 0.9, 0.7]
    return (255 * (image / 255) ** 1.3 * ramp).clip(0, 255).astype(np.uint8)


def corner_error(placement, truth):
    found, wanted = (
        cv2.perspectiveTransform(CORNERS, each) for each in (in_pixels(placement.warp, (240, 320)), truth)
    )
    return np.linalg.norm(found - wanted, axis=2).mean()


@pytest.mark.parametrize("size", [(48, 64), (120, 160), (480, 640)])
@pytest.mark.parametrize(
    "offsets",
    [[8, -3], [[30, 40], [45, 20], [60, 35], [42, 55]], [[-50, 10], [-20, -25], [-30, 15], [-35, 30]]],
)
def test_a_move_is_found_in_other_light_and_among_other_objects(size, offsets):
    truth = moved_corners(offsets)
    placement = Tracker(reference(size)).update(relit(frame(9, 2, truth, size)))
    assert placement.moved and placement.basis == "matched"
    assert corner_error(placement, truth) < (2.5 if size[0] < 100 else 1)


def slid(image):
    """A patterned tray that covers a third of the view has been pushed aside."""
    image[40:110, 40:130] = image[40:110, 30:120].copy()
    return image


def hand(image):
    return cv2.line(image, (0, 110), (90, 50), (215, 160, 130), 60)


DISTURBANCES = {"none": np.copy, "light": relit, "tray": slid, "hand": hand, "black": np.zeros_like} | {
    f"{name}:{severity}": lambda image, name=name, severity=severity: corrupt(
        image, name, severity, np.random.default_rng(0)
    )
    for name in ("motion_blur", "gaussian_blur", "zoom_blur", "fog", "lights_off")
    for severity in (2, 8)
}


@pytest.mark.parametrize("name", DISTURBANCES)
@pytest.mark.parametrize("onset", [0, 2])
def test_a_camera_that_has_not_moved_passes_untouched(name, onset):
    tracker = Tracker(reference())
    for step, image in enumerate(episode(9, steps=4)):
        shown = DISTURBANCES[name](image) if step >= onset else image
        placement = tracker.update(shown)
        assert not placement.lost and placement.undo(shown) is shown


def test_it_follows_two_bumps_and_lets_go_when_the_camera_is_back():
    tracker = Tracker(reference())
    for step, move in enumerate([(0, 0), (20, 0), (20, 0), (-10, 30), (-10, 30), (0, 0)]):
        placement = tracker.update(frame(9, step, shifted(*move)))
        assert corner_error(placement, shifted(*move)) < 1 and placement.moved == any(move)


def test_a_camera_that_creeps_is_noticed():
    tracker = Tracker(reference())
    for step in range(60):
        placement = tracker.update(frame(9, step / 10, shifted(step / 3)))
    assert placement.moved and corner_error(placement, shifted(59 / 3)) < 6


def test_the_warp_outlasts_a_blur_and_a_covered_lens():
    tracker, truth = Tracker(reference()), shifted(25, 10)
    image = frame(9, 0, truth)
    for shown in (image, corrupt(image, "motion_blur", 9, angle=0), frame(9, 0, scene=1), image):
        assert corner_error(tracker.update(shown), truth) < 1
    assert tracker.placement.basis == "matched"


@pytest.mark.parametrize("wrong", [frame(9, 0, scene=1), frame(9, 0, scene=2), frame(9, 0)[:, ::-1].copy()])
def test_another_scene_or_a_mirror_image_is_lost_and_not_warped(wrong):
    placement = Tracker(reference()).update(wrong)
    assert placement.lost and placement.undo(wrong) is wrong


def test_tiles_that_fit_in_several_places_give_no_warp():
    tiles = np.tile(room(0)[140:200:3, 140:200:3], (8, 10, 1))
    known = Reference.learn([np.stack([tiles[:120, :160]] * 3)])
    placement = Tracker(known).update(tiles[9:129, 28:188].copy())
    assert placement.lost and not placement.moved


def test_what_is_new_stays_and_only_what_is_out_of_view_is_filled():
    tracker, clean, image = Tracker(reference()), frame(9, 0), frame(9, 0, shifted(40))
    tracker.update(image)
    image[50:70, 60:80] = 0, 255, 0
    shown = tracker.update(image).undo(image).astype(int)
    assert (shown[51:69, 41:59] == (0, 255, 0)).all()
    shown[49:71, 39:61] = clean[49:71, 39:61]
    assert np.abs(shown - clean)[2:-2, 2:138].max() < 12
    assert np.abs(shown - clean)[:, 142:].mean() < 6


def test_what_a_bump_takes_out_of_view_stays_as_it_was_last_seen():
    tracker, before, after = Tracker(reference()), frame(9, 0), frame(9, 1, shifted(40))
    before[50:70, 145:155] = 0, 255, 0
    tracker.update(before)
    assert tracker.update(after).undo(after)[60, 150] == pytest.approx([0, 255, 0], abs=8)


def test_every_view_of_the_recording_counts_as_in_place_also_after_storing():
    moves = [None, None, shifted(30), shifted(30)]
    learned = Reference.learn([episode(number, move) for number, move in enumerate(moves)])
    (stored,) = unpack(pack({"cam.top": learned})).values()
    placements = [Tracker(stored).update(frame(9, 0, move)) for move in (None, shifted(30), shifted(0, 30))]
    assert len(stored.views) == 2 and [each.moved for each in placements] == [False, False, True]


def test_a_camera_that_travels_or_shows_nothing_has_no_reference():
    travelling = np.stack([frame(0, step, shifted(12 * step)) for step in range(6)])
    assert Reference.learn([travelling]) is Reference.learn([0 * travelling]) is None


def test_without_waits_it_keeps_up_with_a_camera_that_is_turned_back_slowly():
    tracker = Tracker(reference(), longest_wait=1)
    for move in [40] * 16 + [*range(39, 28, -1)]:
        assert corner_error(tracker.update(frame(9, 0, shifted(move))), shifted(move)) < 4
