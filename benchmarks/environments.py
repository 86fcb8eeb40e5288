"""Runs `lerobot-eval` and us on the same seeds of PushT or Meta-World, and compares outcomes and CPU time.

    python benchmarks/environments.py [POLICY] [--task reach-v3] [--episodes 20] [--batch 1] [--max-steps N]

With --task it is Meta-World, and without it PushT. Both sides run in this process, on one thread, with the
policy's own n_action_steps, from LeRobot's default seed, and write no video. The time includes loading the
policy and the simulator, and our report. DDIM starts from zero noise on both sides.

Without POLICY, `lerobot-train` takes one step of a small ACT, which then repeats roughly the mean action.
"""

import argparse
import io
import json
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch

from vla_robust import run_benchmark
from vla_robust.control import Method
from vla_robust.envs.metaworld.config import MetaWorldConfig
from vla_robust.envs.pusht.config import PushTConfig
from vla_robust.envs.recording import Recording, record
from vla_robust.policies.checkpoint.sources import find_policy

SEED = 1000
_taken = {}


class Episode(NamedTuple):
    success: bool
    actions: np.ndarray


class Witness(Method):
    batchable = True

    def on_episode_start(self, controller):
        self._actions = _taken[controller._key[-1]] = []

    def on_action(self, controller, action):
        self._actions.append(action)
        return action


def our_episodes(policy, env, episodes, batch, folder):
    steps = json.loads((policy / "config.json").read_text())["n_action_steps"]
    settings = {"episodes": episodes, "first_state": SEED, "executed_steps": steps, "batch": batch}
    run_benchmark(
        policy, env, [Witness()], ["clean"], **settings, clips=0, device="cpu", output=folder / "ours"
    )
    rows = map(json.loads, (folder / "ours/episodes.jsonl").read_text().splitlines())
    outcomes = sorted((row["episode"], row["success"]) for row in rows)
    return [Episode(success, np.array(_taken[state])) for state, success in outcomes]


def lerobot_episodes(policy, env, episodes, batch, folder):
    from lerobot.scripts import lerobot_eval

    rollout, evaluate, found = lerobot_eval.rollout, lerobot_eval.eval_policy_all, []

    def noted(**given):
        data = rollout(**given)
        for actions, done, success in zip(data["action"], data["done"].int(), data["success"], strict=True):
            found.append(Episode(bool(success.any()), actions[: done.argmax() + 1].numpy()))
        return data

    where = (
        {"env.type": "metaworld", "env.task": env.tasks[0]}
        if hasattr(env, "tasks")
        else {"env.type": "pusht"}
    )
    settings = {
        **where,
        "policy.path": policy,
        "policy.device": "cpu",
        "eval.n_episodes": episodes,
        "eval.batch_size": batch,
        "eval.max_episode_steps": env.max_steps,
        "eval.use_async_envs": "false",
        "seed": SEED,
        "output_dir": folder / "lerobot",
    }
    with (
        patch.object(
            sys, "argv", ["lerobot-eval", *(f"--{name}={value}" for name, value in settings.items())]
        ),
        patch.multiple(
            lerobot_eval,
            rollout=noted,
            eval_policy_all=lambda **given: evaluate(**given | {"max_episodes_rendered": 0}),
            init_logging=lambda: None,
        ),
    ):
        lerobot_eval.main()
    return found[:episodes]


def barely_trained(env, folder):
    data, run = record(env, Recording(episodes=3), folder / "data"), folder / "run"
    model = "type=act chunk_size=16 n_action_steps=8 dim_model=16 n_heads=2 dim_feedforward=32 use_vae=false"
    model += " pretrained_backbone_weights=null push_to_hub=false device=cpu"
    flags = [f"policy.{flag}" for flag in model.split()] + [f"dataset.root={data}", f"output_dir={run}"]
    flags += [
        "dataset.repo_id=local/demos",
        "steps=1",
        "batch_size=2",
        "num_workers=0",
        "trackio.enable=false",
    ]
    command = [sys.executable, "-m", "lerobot.scripts.lerobot_train", *(f"--{flag}" for flag in flags)]
    subprocess.run(command, check=True, capture_output=True)
    return run / "checkpoints/last/pretrained_model"


def without_noise():
    from lerobot.policies.diffusion.modeling_diffusion import DiffusionModel

    sample = DiffusionModel.conditional_sample

    def from_zero(model, batch_size, global_cond=None, generator=None, noise=None):
        noise = torch.zeros(batch_size, model.config.horizon, *model.config.action_feature.shape)
        return sample(model, batch_size, global_cond, generator, noise)

    DiffusionModel.conditional_sample = from_zero


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("policy", nargs="?")
    parser.add_argument("--task")
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--max-steps", type=int)
    options = parser.parse_args()
    env = MetaWorldConfig([options.task]) if options.task else PushTConfig()
    env.max_steps = options.max_steps or env.max_steps
    scratch, sides = tempfile.TemporaryDirectory(), {}
    policy = find_policy(options.policy) if options.policy else barely_trained(env, Path(scratch.name))
    without_noise()
    torch.set_num_threads(1)
    for name, run in (("lerobot-eval", lerobot_episodes), ("ours", our_episodes)):
        with (
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            tempfile.TemporaryDirectory() as at,
        ):
            run(policy, type(env)(**vars(env) | {"max_steps": 1}), 1, 1, Path(at, "imports"))
            started = time.process_time()
            sides[name] = episodes = run(policy, env, options.episodes, options.batch, Path(at))
        seconds, steps = time.process_time() - started, sum(len(each.actions) for each in episodes)
        print(
            f"{name:13} {sum(each.success for each in episodes)} of {len(episodes)} solved, {steps} steps, "
            f"{seconds:.1f} CPU s, {1000 * seconds / steps:.2f} ms a step"
        )
    pairs = list(zip(*sides.values(), strict=True))
    outcomes = sum(
        one.success == other.success and len(one.actions) == len(other.actions) for one, other in pairs
    )
    print(f"The same outcome at the same step: {outcomes} of {len(pairs)}")
    same = sum(np.array_equal(one.actions, other.actions) for one, other in pairs)
    print(f"The same actions, bit for bit: {same} of {len(pairs)}")


if __name__ == "__main__":
    main()
