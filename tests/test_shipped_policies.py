"""What the cards and the results page say of the shipped policies."""

import pytest
import torch

from tests.commands import read_rows
from vla_robust import run_benchmark
from vla_robust.envs.libero.config import LiberoConfig
from vla_robust.policies import load_policy


def travel(policy, seen, instruction):
    """The sum of the first 16 commands along x and y."""
    frames = {
        role: torch.tensor(frame.copy()).permute(2, 0, 1)[None] / 255 for role, frame in seen.frames.items()
    }
    with torch.no_grad():
        encoding = policy.encode(frames, torch.tensor(seen.state)[None], [instruction])
        return (
            policy.to_robot(policy.sample(encoding, torch.zeros(1, *policy.noise_shape)))[0, :16, :2]
            .sum(0)
            .numpy()
        )


def test_the_tabletop_policy_needs_both_cameras(tmp_path):
    run_benchmark(faults=["clean", "blackout_scene", "blackout_wrist"], episodes=10, seed=1, output=tmp_path)
    rows = read_rows(tmp_path)
    solved = {
        fault: sum(row["success"] for row in rows if row["fault"] == fault)
        for fault in {row["fault"] for row in rows}
    }
    assert solved["clean"] >= 8
    assert max(solved["blackout_scene"], solved["blackout_wrist"]) <= 5


def test_the_tabletop_policy_heads_for_the_cube_that_the_instruction_names(tabletop):
    policy, cubes = load_policy(None), {"red": "red_on_tray", "green": "green_on_mat", "blue": "blue_on_tray"}
    instructions = {task.name: task.instruction for task in tabletop.spec.tasks}
    seen = tabletop.reset("red_on_tray", 0, 1)
    for cube, task in cubes.items():
        goal = seen.state[:2] + 0.02 * travel(policy, seen, instructions[task])
        assert min(cubes, key=lambda name: ((tabletop.world.position(name)[:2] - goal) ** 2).sum()) == cube


def test_the_libero_policy_heads_where_the_instruction_says_whatever_the_scene():
    policy = load_policy("libero_object")
    with LiberoConfig(tasks=[3, 8]).build() as env:
        sauce, pudding = env.spec.tasks
        seen = env.reset(sauce.name, 24, 0)
    (sauce_x, sauce_y), (pudding_x, pudding_y) = (
        travel(policy, seen, task.instruction) for task in (sauce, pudding)
    )
    # In their own scenes the pudding lies 17 cm nearer to the robot than the sauce, and 14 cm to its side.
    assert pudding_x < sauce_x - 5 and pudding_y < sauce_y - 5


@pytest.mark.slow
def test_the_libero_policy_solves_its_tasks(tmp_path):
    env = LiberoConfig(tasks=[3, 8, 9])
    run_benchmark("libero_object", env, faults=["clean"], episodes=6, first_state=24, output=tmp_path)
    assert sum(row["success"] for row in read_rows(tmp_path)) >= 4
