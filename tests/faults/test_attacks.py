import numpy as np
import pytest
from PIL import Image

from vla_robust.errors import InputError
from vla_robust.faults import make_faults
from vla_robust.faults.attacks import Ascent

KEY = (0, "task", 0)
FRAMES = {
    role: np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    for role in ("scene", "wrist")
}


def started(entry, key=KEY):
    return make_faults([entry])[0].start(key, executed_steps=2)


def test_pgd_reaches_the_corner_that_maximises_a_linear_loss_and_goes_no_further():
    slope = np.random.default_rng(1).normal(size=(64, 64, 3))
    ascent = Ascent(FRAMES, ["wrist"], 0.03, 10, np.random.default_rng(2))
    for _ in range(10):
        ascent.step({"wrist": slope})
    found = ascent.frames
    np.testing.assert_array_equal(found["wrist"], (FRAMES["wrist"] + 7 * np.sign(slope)).clip(0, 255))
    assert found["scene"] is FRAMES["scene"]


def test_pgd_comes_in_bursts():
    run = started("pgd@bursts:3:8")
    assert [replan for replan in range(12) if run.attacks(2 * replan)] == [0, 1, 2, 8, 9, 10]


def test_a_bias_is_constant_spares_the_gripper_and_follows_its_schedule():
    run = started("action_bias:0.25@replan:2")
    assert run.bias(2, 7) is None and np.abs(run.bias(4, 7)).tolist() == [0.25] * 6 + [0]
    np.testing.assert_array_equal(run.bias(4, 7), run.bias(40, 7))
    assert len({tuple(started("action_bias", (0, "task", n)).bias(0, 7)) for n in range(8)}) > 4


def test_a_given_patch_covers_a_twentieth_and_stays_where_it_is(tmp_path):
    entry = {"fault": "patch_scene", "options": {"image": tmp_path / "it.png"}}
    Image.new("RGBA", (30, 30), "red").save(tmp_path / "it.png")
    run, settings = started(entry), make_faults([entry])[0].settings()
    black = dict.fromkeys(FRAMES, np.zeros((64, 64, 3), np.uint8))
    first, later = run.apply(black, 0), run.apply(black, 20)
    assert (first["scene"] == [255, 0, 0]).all(axis=2).sum() == 14 * 14 and not first["wrist"].any()
    np.testing.assert_array_equal(first["scene"], later["scene"])
    Image.new("RGB", (30, 30), "blue").save(tmp_path / "it.png")
    assert make_faults([entry])[0].settings() != settings


def test_sensor_noise_has_its_size_and_a_freeze_after_it_repeats_it():
    grey, run = (
        dict.fromkeys(FRAMES, np.full((64, 64, 3), 100, np.uint8)),
        started("sensor_noise+freeze_wrist"),
    )
    first, second = run.apply(grey, 0), run.apply(grey, 2)
    assert first["wrist"].std() == pytest.approx(2, abs=0.1)
    assert np.array_equal(first["wrist"], second["wrist"]) and not np.array_equal(
        first["scene"], second["scene"]
    )


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("pgd_scene:5+pgd_wrist:6", "same settings"),
        ({"fault": "pgd", "options": {"epsilon": 8}}, "epsilon, a fraction of the pixel range"),
        ("action_bias:0", "The bias"),
        ({"fault": "patch", "options": {"image": "absent.png"}}, "Cannot read the patch"),
    ],
)
def test_bad_settings_are_refused(entry, message):
    with pytest.raises(InputError, match=message):
        make_faults([entry])
