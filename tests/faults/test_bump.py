import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest

from vla_robust.core.scene import NO_SHIFT, CameraMove, SceneShift
from vla_robust.envs.recording import Recording, record
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.errors import InputError
from vla_robust.evaluation.plan import make_plan
from vla_robust.evaluation.settings import EvaluationSettings
from vla_robust.faults import bump, make_faults

RIG = ("scene", "wrist")
IMAGE = cv2.resize(np.random.default_rng(0).integers(0, 256, (8, 8, 3), dtype=np.uint8), (64, 48))


@pytest.fixture(scope="module")
def env():
    with TabletopConfig(image_size=128).build() as built:
        yield built


def view(env, move):
    return env.reset("red_on_tray", 0, 0, SceneShift(bumped=(("scene", move),))).frames["scene"]


def red_cube(frame):
    return np.argwhere((frame[..., 0] > 90) & (frame[..., 1:].max(axis=2) < 45)).mean(axis=0)[::-1]


@pytest.mark.parametrize(
    ("move", "axis", "sign"),
    [
        (CameraMove(turn=(3, 0, 0)), 1, 1),
        (CameraMove(turn=(0, 3, 0)), 0, -1),
        (CameraMove(shift=(0.05, 0, 0)), 0, -1),
        (CameraMove(shift=(0, 0.05, 0)), 1, -1),
    ],
)
def test_the_scene_moves_against_the_camera(env, move, axis, sign):
    """3° are 12.5 pixels of a 30° lens, and so, nearly, are 5 cm from 1 m away."""
    moved = red_cube(view(env, move)) - red_cube(view(env, CameraMove()))
    assert moved[axis] == pytest.approx(12.5 * sign, abs=1.5) and abs(moved[1 - axis]) < 1


def test_the_warp_shows_what_a_camera_that_is_really_turned_shows(env, monkeypatch):
    monkeypatch.setattr(bump, "FOCAL_LENGTH", 0.5 / np.tan(np.radians(15)))
    move = CameraMove(turn=(2, -3, 10))
    before, after = view(env, CameraMove()), view(env, move)
    expected = cv2.perspectiveTransform(red_cube(before)[None, None], bump.move_homography(move, 128, 128))
    assert red_cube(after) == pytest.approx(expected[0, 0], abs=0.7)


def test_a_simulator_moves_its_camera_from_the_onset_and_warps_nothing():
    (fault,) = make_plan(
        TabletopConfig(), ["frozen"], ["bump@replan:2"], EvaluationSettings(severity=7)
    ).faults
    run, other = (fault.start((0, "task", episode), 4) for episode in (0, 1))
    ((camera, move),) = run.shift(8).bumped
    assert (run.shift(7), camera, run.shift(30)) == (NO_SHIFT, "scene", run.shift(8))
    assert (np.hypot(*move.turn[:2]), np.linalg.norm(move.shift)) == pytest.approx((7, 0.07))
    assert other.shift(8) != run.shift(8)
    assert np.array_equal(run.apply(dict.fromkeys(RIG, IMAGE), 8)["scene"], IMAGE)


def test_elsewhere_the_fixed_camera_gets_one_warp_for_the_episode():
    (fault,) = make_faults(["turn@replan:1"], cameras=["wrist"], rig=RIG)
    run = fault.start((0,), 4)
    before, first, later = (run.apply(dict.fromkeys(RIG, IMAGE), step) for step in (3, 4, 9))
    assert fault.shift == run.shift(9) == NO_SHIFT and before["scene"] is first["wrist"] is IMAGE
    assert np.array_equal(first["scene"], later["scene"]) and not np.array_equal(first["scene"], IMAGE)


@pytest.mark.parametrize(
    ("entry", "reason"),
    [("bump_wrist", "is on the arm"), ("bump+turn", "includes a turn"), ("bump@gradual", "gradually")],
)
def test_what_cannot_be_a_bump_is_refused(entry, reason):
    with pytest.raises(InputError, match=reason):
        make_faults([entry], rig=RIG)


def test_an_orbit_changes_the_fixed_view_of_two_episodes_in_three(tmp_path):
    env = TabletopConfig(["red_on_tray"], image_size=16)
    plain, orbited = (
        [pq.read_table(file) for file in sorted(folder.glob("data/*/*.parquet"))]
        for folder in (record(env, Recording(3, orbit=orbit), tmp_path / str(orbit)) for orbit in (0, 30))
    )
    for key, same in (("images.scene", [True, False, False]), ("images.wrist", [True] * 3)):
        key = f"observation.{key}"
        assert [one[key] == other[key] for one, other in zip(plain, orbited, strict=True)] == same
