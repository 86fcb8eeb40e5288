"""What an arm does when a fixed camera has moved."""

from dataclasses import replace

import cv2
import pytest

from tests.callbacks.test_realign import SIZE, calibrated, seen
from tests.cameras.alignment.scenes import episode, plain_episodes, reference, shifted
from tests.commands import run_command
from tests.deploy.exports import JOINTS
from tests.deploy.toy_arm import ROBOT, START, Wants
from vla_robust.callbacks import Realign
from vla_robust.cameras.alignment import Reference
from vla_robust.core.observation import ROLES, Observation
from vla_robust.core.scene import CameraMove, SceneShift
from vla_robust.deploy.guards.placement import PlacementWatch
from vla_robust.deploy.guards.safe_controller import SafeController
from vla_robust.deploy.plugin.folder import load_safe_controller
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.errors import InputError


def drive(safe, steps, move=None, scene=0):
    """The first joint's commands. It goes on by one a step unless the arm holds."""
    return [safe.act(Observation(START, seen(9, step / 4, move, scene).frames, "lift"))[0] for step in steps]


def guarded(policy, **options):
    return SafeController(
        policy, 4, [Wants()], ROBOT, ROLES, references={"scene": reference(SIZE)}, **options
    )


@pytest.fixture(scope="module")
def nominal(policy):
    return calibrated(policy, [[seen(number, step) for step in range(5)] for number in range(3)])


def test_a_moved_camera_is_refused_at_the_start_with_the_way_back(policy):
    with pytest.raises(InputError, match=r"scene camera has moved by 6 px .*turn it right.*methods=realign"):
        drive(guarded(policy), [0], shifted(30))


def test_a_bump_holds_from_the_next_replan_until_the_camera_is_back(policy):
    safe = guarded(policy)
    assert drive(safe, range(4)) == [11, 12, 13, 14]
    assert drive(safe, range(4, 12), shifted(30)) == [14] * 8 and safe.holding == "the scene camera has moved"
    assert drive(safe, range(12, 28))[-1] > 14 and safe.holding is None


def test_a_camera_that_stays_moved_needs_the_operator_and_a_release_is_not_enough(policy):
    safe = guarded(policy)
    drive(safe, range(4))
    drive(safe, range(4, 52), shifted(30))
    assert safe.waiting
    safe.release()
    safe.reset(1)
    assert set(drive(safe, range(52, 64), shifted(30))) == {14}


@pytest.mark.parametrize(
    ("options", "change", "said"),
    [
        ({"max_camera_move": None}, {"move": shifted(30)}, "has moved by"),
        ({}, {"scene": 1}, "does not match"),
    ],
)
def test_without_a_limit_or_on_a_new_table_it_only_reports(policy, caplog, options, change, said):
    assert drive(guarded(policy, **options), range(8), **change)[-1] == 18 and caplog.text.count(said) == 1


def test_a_camera_that_never_had_one_place_does_not_stop_the_arm(policy):
    views = Reference.learn([episode(n, shifted(14 * n), size=SIZE) for n in range(5)])
    safe = SafeController(policy, 4, [Wants()], ROBOT, ROLES, references={"scene": views})
    assert drive(safe, range(4), shifted(0, 30))[-1] == 14


def test_with_realign_the_arm_goes_on_under_a_warp_and_holds_without_one(policy, nominal, caplog):
    safe = SafeController(policy, 4, [Realign(), Wants()], ROBOT, ROLES, calibration=nominal)
    assert drive(safe, range(8), shifted(30))[-1] == 18 and "has moved by 6 px" in caplog.text
    assert drive(safe, range(8, 16), scene=1) == [18] * 8 and "no warp is sure" in safe.holding


def realigning(policy, calibration, robot=ROBOT, **options):
    return SafeController(policy, 4, [Realign(), Wants()], robot, ROLES, calibration=calibration, **options)


def blurred(step, **change):
    frames = seen(9, step / 4, **change).frames
    return Observation(START, frames | {"scene": cv2.GaussianBlur(frames["scene"], (0, 0), 1.6)}, "lift")


def test_a_reset_forgets_neither_a_warp_nor_a_lost_camera(policy, nominal):
    """The frames after it are too blurred to find either again."""
    safe = realigning(policy, nominal)
    drive(safe, range(4))
    drive(safe, range(4, 8), shifted(40))
    safe.reset(1)
    safe.act(blurred(8, move=shifted(40)))
    assert safe.controller.trace["realign_scene_move"] == pytest.approx(1 / 8, abs=0.01)
    held = drive(safe, range(9, 20), scene=1)[-1]
    safe.reset(2)
    assert {safe.act(blurred(step, scene=1))[0] for step in range(20, 40)} == {held}


def test_after_a_reset_nothing_of_the_last_episode_is_filled_in(policy, nominal):
    safe, before = realigning(policy, nominal), seen(9, 0)
    before.frames["scene"][28:36, 59:] = 0, 255, 0
    for _ in range(4):
        safe.act(replace(before, state=START))
    for episode_number in (1, 2):
        safe.reset(episode_number)
        drive(safe, [4], shifted(40))
        assert safe.controller.replan.observation.frames["scene"][32, 62, 1] < 230


def test_in_a_simulator_each_episode_starts_with_its_cameras_in_place(policy, nominal):
    safe = realigning(policy, nominal, replace(ROBOT, limits=None))
    drive(safe, range(1), scene=1)
    assert safe.holding
    safe.reset(1)
    drive(safe, range(1))
    assert safe.holding is None


def test_a_warp_that_would_fill_in_much_of_the_frame_moves_no_arm(policy, nominal):
    safe = realigning(policy, nominal)
    drive(safe, range(4))
    assert drive(safe, range(4, 8), shifted(75, 50)) == [14] * 4 and "lost sight" in safe.holding


def test_only_a_new_warp_vouches_for_an_unrecognisable_camera(policy, nominal):
    safe, vouched = realigning(policy, nominal), []
    for step, move in enumerate([None, shifted(30), shifted(30)]):
        drive(safe, range(4 * step, 4 * step + 4), move)
        vouched.append(safe._guard.placements.realigned)
    assert vouched == [[], ["scene"], []]


def test_a_camera_that_realign_leaves_alone_is_still_checked(policy, nominal):
    safe = realigning(policy, nominal, references=dict.fromkeys(ROLES, reference(SIZE)))
    frames = dict.fromkeys(ROLES, seen(9, 0, shifted(30)).frames["scene"])
    with pytest.raises(InputError, match=r"^The wrist camera has moved by 6 px"):
        safe.act(Observation(START, frames, "lift"))


def test_a_start_that_cannot_be_judged_is_reported(caplog):
    watch = PlacementWatch({"scene": reference(SIZE)}, (), 0.02)
    for step in range(2):
        watch.problem(blurred(step, move=shifted(40)).frames)
    assert caplog.text.count("too blurred, dark or noisy") == 1


def test_a_rough_warp_moves_no_arm_whatever_the_limit(policy, tabletop):
    safe = realigning(policy, calibrated(policy, plain_episodes(tabletop)), max_camera_move=None)
    frames = tabletop.reset("red_on_tray", 20, 100, SceneShift("medium")).frames
    assert safe.act(Observation(START, frames, "lift"))[0] == START[0]
    assert safe.controller.trace["realign_scene_rough"] and "no warp is sure" in safe.holding


@pytest.mark.parametrize("method", ["frozen", pytest.param("realign", marks=pytest.mark.slow)])
def test_an_export_holds_after_a_bump_unless_it_realigns(recording, tmp_path, caplog, method):
    """The bump is large enough to make the view unrecognisable too."""
    given = ["policy=tabletop_joint", f"data={recording}", f"methods={method}"]
    if method == "realign":
        run_command("calibrate", *given, "output=nominal", cwd=tmp_path)
        given.append("calibration=nominal")
    assert "will not notice" not in run_command("export", *given, *JOINTS, "output=out", cwd=tmp_path).stdout
    safe, bump = (
        load_safe_controller(tmp_path / "out"),
        SceneShift(bumped=(("scene", CameraMove((3, 3, 0))),)),
    )
    with TabletopConfig(control="joint").build() as env:
        observation, holds = env.reset("red_on_tray", 0, 0), []
        for step in range(28):
            observation = env.step(safe.act(observation), shift=bump if step >= 5 else SceneShift())
            holds.append(safe.holding)
    assert holds[:6] == [None] * 6 and "turn it left, tilt it down" in caplog.text
    assert set(holds[20:]) == {None if method == "realign" else "the scene camera has moved"}


def test_an_export_names_a_camera_whose_moves_it_will_miss(recording, tmp_path, monkeypatch):
    monkeypatch.setattr("vla_robust.workflows.export.learn_references", lambda *_: {})
    given = ["policy=tabletop_joint", f"data={recording}", *JOINTS, "output=out"]
    assert "not notice if the scene camera moves" in run_command("export", *given, cwd=tmp_path).stdout
