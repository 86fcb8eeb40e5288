"""Times `lerobot-eval` and us on the same LIBERO episodes, and us against the work that cannot be avoided.

    python benchmarks/evaluation.py [--episodes 6] [--processes 2] [--max-steps 280]

Both run the shipped libero_object policy in fp32 with E = 8, at 256 px, with no video, in as many simulator
processes. The real `lerobot-eval` runs with its asynchronous environments. It is only handed our seed and
our flow noise, and made to sample one episode at a time, so that the actions can be compared bit for bit.

Each simulator's first episode counts as start-up, and the rate is that of the others. CPU seconds include
all child processes, and unlike wall time they hold on a busy machine. Linux only.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

POLICY, SUITE, TASK, EXECUTED, SIZE, SEED = "libero_object", "libero_object", 8, 8, 256, 0


class Timing(NamedTuple):
    """`cpu` and `wall` are the seconds of one episode at the steady rate."""

    cpu: float
    wall: float
    total_cpu: float
    total_wall: float
    actions: dict[int, np.ndarray]
    parts: dict[str, float]


def cpu_seconds(pid, descendants=True):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    own = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    lists = Path(f"/proc/{pid}/task").glob("*/children") if descendants else ()
    return own + sum(cpu_seconds(child) for path in lists for child in path.read_text().split())


def run_lerobot(options, folder):
    import torch
    from lerobot.scripts import lerobot_eval

    from vla_robust.core.seeding import keyed_rng
    from vla_robust.envs.libero.installation import task_names
    from vla_robust.policies.builtin.modeling_pocket import PocketPolicy
    from vla_robust.policies.checkpoint.sources import find_policy

    predict, rollout, evaluate = (
        PocketPolicy.predict_action_chunk,
        lerobot_eval.rollout,
        lerobot_eval.eval_policy_all,
    )
    marks, actions, replans, task = [], {}, Counter(), task_names(SUITE)[TASK]

    def predict_with_our_noise(policy, batch, noise=None):
        chunks, shape = [], (1, policy.config.chunk_size, *policy.config.action_feature.shape)
        for row, instruction in enumerate(batch["task"]):
            episode = len(actions) + row
            rng = keyed_rng(SEED, task, episode, "flow", replans[episode])
            own = {key: batch[key][row : row + 1].contiguous() for key in policy.config.input_features}
            noise = torch.from_numpy(rng.standard_normal(shape, np.float32))
            chunks.append(predict(policy, own | {"task": [instruction]}, noise))
            replans[episode] += 1
        return torch.cat(chunks)

    def noted_rollout(**given):
        data = rollout(**given | {"seeds": [SEED] * options.processes})
        marks.append((cpu_seconds(os.getpid()), time.time()))
        for taken, done in zip(data["action"].numpy(), data["done"].numpy(), strict=True):
            actions[len(actions)] = taken[: done.argmax() + 1]
        return data

    PocketPolicy.predict_action_chunk, lerobot_eval.rollout = predict_with_our_noise, noted_rollout
    lerobot_eval.eval_policy_all = lambda **given: evaluate(**given | {"max_episodes_rendered": 0})
    settings = {
        "policy.path": find_policy(POLICY),
        "policy.device": "cpu",
        "policy.n_action_steps": EXECUTED,
        "env.type": "libero",
        "env.task": SUITE,
        "env.task_ids": [TASK],
        "env.observation_height": SIZE,
        "env.observation_width": SIZE,
        "env.episode_length": options.max_steps,
        "eval.n_episodes": options.episodes,
        "eval.batch_size": options.processes,
        "eval.use_async_envs": "true",
        "output_dir": folder / "lerobot",
    }
    sys.argv[1:] = [f"--{name}={value}" for name, value in settings.items()]
    lerobot_eval.main()
    cpu, wall = np.subtract(marks[-1], marks[0]) / (options.episodes - options.processes)
    return Timing(cpu, wall, marks[-1][0], marks[-1][1] - options.started, actions, {})


def floor_clock():
    """A worker's CPU seconds by part. The arm's controller counts as physics: it is part of the dynamics."""
    import mujoco
    from robosuite.robots.single_arm import SingleArm

    from vla_robust.envs.libero.simulator import Simulator
    from vla_robust.policies import Policy

    if hasattr(Simulator, "spent"):  # Not a global, since this script's are sent anew with each episode.
        return Simulator.spent
    spent = Simulator.spent = Counter()

    def timed(part, function):
        def call(*arguments, **options):
            started, inner = time.process_time(), spent.total()
            result = function(*arguments, **options)
            spent[part] += time.process_time() - started - (spent.total() - inner)
            return result

        return call

    for part, owner, name in (
        ("MuJoCo", mujoco, "mj_step"),
        ("MuJoCo", mujoco, "mj_forward"),
        ("the arm's controller", SingleArm, "control"),
        ("renders", Simulator, "render"),
        ("policy", Policy, "encode"),
        ("policy", Policy, "sample"),
    ):
        setattr(owner, name, timed(part, getattr(owner, name)))
    return spent


def run_ours(options, folder):
    from vla_robust import run_benchmark
    from vla_robust.control import Method
    from vla_robust.envs.libero.config import LiberoConfig

    class Witness(Method):
        batchable = True

        def on_episode_start(self, controller):
            self._spent, self._actions = floor_clock(), []

        def on_action(self, controller, action):
            self._actions.append(action)
            return action

        def on_episode_end(self, controller):
            clocks = time.time(), time.process_time(), cpu_seconds(os.getppid(), descendants=False)
            record = os.getpid(), np.array(clocks), self._spent.copy(), np.array(self._actions)
            (folder / f"{controller._key[-1]}.episode").write_bytes(pickle.dumps(record))

    env = LiberoConfig(SUITE, [TASK], SIZE, options.max_steps)
    run = {
        "episodes": options.episodes,
        "seed": SEED,
        "executed_steps": EXECUTED,
        "clips": 0,
        "device": "cpu",
    }
    run_benchmark(
        POLICY, env, [Witness()], ["clean"], **run, workers=options.processes, output=folder / "ours"
    )
    actions, by_worker = {}, defaultdict(list)
    for episode in range(options.episodes):
        pid, clocks, spent, actions[episode] = pickle.loads((folder / f"{episode}.episode").read_bytes())
        by_worker[pid].append((clocks, spent))
    steady = [pair for marks in by_worker.values() for pair in pairwise(marks)]
    wall, worker, main = np.mean([later[0] - earlier[0] for earlier, later in steady], axis=0)
    spent = sum((later[1] - earlier[1] for earlier, later in steady), Counter())
    parts = {name: seconds / len(steady) for name, seconds in spent.items()}
    total = sum(os.times()[:4]), time.time() - options.started
    return Timing(worker + main / options.processes, wall / options.processes, *total, actions, parts)


def show(options, ours, theirs):
    steps = sum(map(len, ours.actions.values()))
    print(f"{options.episodes} episodes ({steps} steps) in {options.processes} simulator processes")
    print(f"{'':14}{'an episode':>20}{'episodes an hour':>22}{'start-up':>20}")
    print(f"{'':14}{'CPU s':>10}{'wall s':>10}{'a core':>11}{'by wall':>11}{'CPU s':>10}{'wall s':>10}")
    for name, each in (("lerobot-eval", theirs), ("ours", ours)):
        rates = f"{3600 / each.cpu:11.0f}{3600 / each.wall:11.0f}"
        start = each.total_cpu - options.episodes * each.cpu, each.total_wall - options.episodes * each.wall
        print(f"{name:14}{each.cpu:10.2f}{each.wall:10.2f}{rates}{start[0]:10.0f}{start[1]:10.0f}")
    print(f"Speed-up: {theirs.cpu / ours.cpu:.2f} by CPU time, {theirs.wall / ours.wall:.2f} by wall time")
    same = sum(np.array_equal(theirs.actions[episode], taken) for episode, taken in ours.actions.items())
    print(f"Episodes with the same actions, bit for bit: {same} of {options.episodes}")
    floor = sum(ours.parts.values())
    parts = ", ".join(f"{name} {seconds:.2f}" for name, seconds in ours.parts.items())
    print(f"Floor: {floor:.2f} CPU s an episode ({parts}). Ours is {ours.cpu / floor:.2f} times that.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--episodes", type=int, default=6)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--max-steps", type=int, default=280)
    parser.add_argument("--side", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.processes < 2 or options.episodes % options.processes or options.episodes <= options.processes:
        parser.error("Give 2 or more processes, and episodes for two or more full rounds of them.")
    if options.side:
        name, folder = options.side[0], Path(options.side[1])
        options.started = time.time()
        timing = {"lerobot": run_lerobot, "ours": run_ours}[name](options, folder)
        (folder / f"{name}.timing").write_bytes(pickle.dumps(timing))
        return
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "MUJOCO_GL": os.environ.get("MUJOCO_GL", "egl")}
    with tempfile.TemporaryDirectory() as folder:
        timings = []
        for name in ("ours", "lerobot"):
            print(f"Running {name}", flush=True)
            command = [sys.executable, *sys.argv, "--side", name, folder]
            done = subprocess.run(command, env=one_thread, capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stdout + done.stderr)
            timings.append(pickle.loads(Path(folder, f"{name}.timing").read_bytes()))
    show(options, *timings)


if __name__ == "__main__":
    main()
