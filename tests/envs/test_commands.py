"""`collect`, `fit` and `evaluate` on PushT and Meta-World, and `lerobot-eval` on the same seeds."""

import shutil

import numpy as np
import pytest

from benchmarks.environments import lerobot_episodes, our_episodes
from tests.commands import read_rows, run_command, snapshot
from tests.tiny_policies import TINY_ACT, edit_json
from tests.tiny_policies.lerobot_commands import lerobot_train
from vla_robust.envs.metaworld.config import MetaWorldConfig
from vla_robust.envs.pusht.config import PushTConfig

METAWORLD = ["env=metaworld", "env.tasks=[reach-v3]", "env.image_size=32", "env.max_steps=70"]
BOTH = [
    pytest.param(["env=pusht"], id="pusht"),
    pytest.param(METAWORLD, id="metaworld", marks=pytest.mark.slow),
]


@pytest.fixture(scope="module", params=BOTH)
def trained(request, tmp_path_factory):
    """The environment's arguments, and a folder with demonstrations and an ACT from `lerobot-train`."""
    folder = tmp_path_factory.mktemp("trained")
    run_command("collect", *request.param, "episodes=1", "output=data", cwd=folder)
    options = [f"--policy.{name}={'null' if value is None else value}" for name, value in TINY_ACT.items()]
    (folder / "act").symlink_to(lerobot_train(folder / "run", folder / "data", "--policy.type=act", *options))
    return request.param, folder


def test_blackout_training_and_its_evaluation_run(trained):
    env, folder = trained
    small = ["trainer.max_steps=1", "trainer.batch_size=2", "evaluation.episodes=1", "evaluation.workers=0"]
    given = ["recipe=blackout", "policy=act", "data=data", *env, "env.max_steps=16"]
    run_command("fit", *given, *small, "output=fit", cwd=folder)
    rows = read_rows(folder / "fit/evaluation")
    assert len(rows) == 4 and all(0 <= row["progress"] <= 1 for row in rows)
    measured = {row["indicators"]["episode"]["joint_speed"] is not None for row in rows}
    assert measured == {env == METAWORLD}


def test_lerobot_eval_takes_the_same_actions_from_the_same_seeds(trained, tmp_path):
    arguments, folder = trained
    env = MetaWorldConfig(["reach-v3"], max_steps=10) if arguments == METAWORLD else PushTConfig(max_steps=24)
    policy = shutil.copytree(folder / "act", tmp_path / "act")
    shape = {"shape": [3, env.image_size, env.image_size]}  # `lerobot-eval` has no smaller frames.
    edit_json(
        policy / "config.json", lambda config: config["input_features"]["observation.image"].update(shape)
    )
    ours, theirs = (run(policy, env, 2, 1, tmp_path) for run in (our_episodes, lerobot_episodes))
    assert [each.success for each in ours] == [each.success for each in theirs]
    assert not np.array_equal(ours[0].actions, ours[1].actions)
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one.actions, other.actions, rtol=1e-5, atol=1e-5)


@pytest.mark.slow
def test_batches_and_shared_steps_change_no_row(trained, tmp_path):
    env, folder = trained
    given = [f"policy={folder}/act", *env, "env.max_steps=24", "episodes=2", "workers=0", "clips=0"]
    run_command("evaluate", *given, "faults=[clean,blackout_scene]", "batch=2", "output=shared", cwd=tmp_path)
    run_command("evaluate", *given, "faults=[blackout_scene]", "batch=2", "output=alone", cwd=tmp_path)
    assert read_rows(tmp_path / "alone") == read_rows(tmp_path / "shared")[:2]


@pytest.mark.slow
def test_workers_record_the_same_dataset(tmp_path):
    contents = []
    for workers in (0, 2):
        run_command(
            "collect", "env=pusht", "episodes=3", f"workers={workers}", f"output={workers}", cwd=tmp_path
        )
        files = snapshot(tmp_path / str(workers))
        contents.append({path.relative_to(tmp_path / str(workers)): data for path, data in files.items()})
    assert contents[0] == contents[1]
