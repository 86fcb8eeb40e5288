import numpy as np
import pytest

from vla_robust.evaluation.offline.scale import ActionScale

FPS, STEPS, EPISODES = 30, 240, 6
NUMBERS = np.repeat(range(EPISODES), STEPS)
RNG = np.random.default_rng(0)
TIME = np.tile(np.arange(STEPS) / FPS, EPISODES)[:, None]
JOINTS = np.sin(np.pi * TIME * [0.5, 0.75, 1] + RNG.uniform(0, 6, (EPISODES, 3))[NUMBERS])
GRIP = (TIME % 4 > 2).astype(float)


def scale_of(actions, names=None):
    names = names or [f"a{index}" for index in range(actions.shape[1])]
    return ActionScale.of(actions.astype(np.float32), NUMBERS, FPS, names)


def test_the_unit_is_the_rms_change_in_half_a_second():
    # A sine of angular frequency w changes by √2 · sin(w · t / 2) in the time t.
    expected = np.sqrt(2) * np.sin(np.pi * np.array([0.5, 0.75, 1]) / 4)
    assert scale_of(JOINTS).units == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("factors", [(57.3, 57.3, 57.3, 100), (1000, 1, 0.01, 0.04)])
def test_a_distance_is_the_same_in_any_units(factors):
    actions = np.hstack([JOINTS, GRIP])
    other = actions[:8] + RNG.normal(0, 0.3, (8, 4))
    converted = scale_of(actions * factors + 7)
    assert not converted.still.any()
    assert converted.distance(actions[:8] * factors, other * factors) == pytest.approx(
        scale_of(actions).distance(actions[:8], other), rel=0.01
    )


def test_half_a_second_of_lag_counts_alike_for_positions_and_increments():
    sizes = []
    for actions in (JOINTS, np.gradient(JOINTS.reshape(EPISODES, STEPS, 3), axis=1).reshape(-1, 3)):
        sizes.append(scale_of(actions).distance(actions[: STEPS - 15], actions[15:STEPS]))
    assert sizes == pytest.approx([0.9, 0.9], abs=0.05)


@pytest.mark.parametrize("idle", ["constant", "trembles", "drifts"])
def test_an_idle_arm_neither_drowns_nor_dilutes_the_other_but_counts_if_it_moves(idle):
    noise = RNG.normal(0, 1e-4, (len(JOINTS), 4))
    rest = 0.5 + {"constant": 0 * noise, "trembles": noise, "drifts": noise.cumsum(axis=0)}[idle]
    actions = np.hstack([JOINTS, rest])
    scale, alone = scale_of(actions), scale_of(JOINTS).distance(JOINTS[:4], JOINTS[:4] + 0.2)
    assert scale.still.tolist() == [False] * 3 + [True] * 4
    assert scale.distance(actions[:4], actions[:4] + np.repeat([0.2, 3e-4], [3, 4])) == pytest.approx(
        alone, rel=0.01
    )
    assert scale.distance(actions[:4], actions[:4] + np.repeat([0, 0.2], [3, 4])) > alone


def test_a_glitch_does_not_set_the_unit():
    glitched = JOINTS.copy()
    glitched[100, 0] = 500
    assert scale_of(glitched).units == pytest.approx(scale_of(JOINTS).units, rel=0.02)


@pytest.mark.parametrize("names", [None, ["pan", "jaw.pos", "lift", "roll"]])
def test_a_gripper_flips_wherever_it_is_in_the_action(names):
    scale = scale_of(np.hstack([JOINTS[:, :1], 100 * GRIP, JOINTS[:, 1:]]), names)
    clean, faulty = np.zeros((2, 4, 4))
    clean[:, 1], faulty[:, 1] = [0, 0, 48, 100], [95, 30, 53, 70]
    assert scale.flips(clean, faulty) == 0.25
    assert scale_of(JOINTS).flips(clean[:, :3], faulty[:, :3]) is None


def test_a_recording_in_which_nothing_moves_gives_finite_distances():
    assert scale_of(np.ones((len(JOINTS), 2))).distance(np.zeros((1, 2)), np.ones((1, 2))) == 2
