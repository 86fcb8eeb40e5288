"""Steps a second and memory, for several numbers of workers and simulators.

    python -m benchmarks.throughput 16x0x1 4x3x32 [--policy tabletop] [--env tabletop] [--device cuda]
    python -m benchmarks.throughput 0x8x16 0x1x16 --policy smolvla --env libero
    python -m benchmarks.throughput 0x4x8 0x2x8 0x1x8 --latency 0.05

Each layout is workers × simulators × batch. Every process that simulates gets the same number of episodes,
all cut to the same length. They are timed once all processes are up. A layout with 0 workers takes over the
simulators of the one before, so the largest should come first.

`--policy smolvla` is a full-size SmolVLA with random weights, which needs no download, and `--latency` puts a
stand-in in the policy's place, which sleeps and returns zeros. Both stay in this process, so give 0 workers.
Memory is the proportional set size, which counts shared pages once. Linux only.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import torch

from vla_robust.core.scene import NO_SHIFT
from vla_robust.envs.catalogue import find_environment
from vla_robust.evaluation.episodes.episode_runner import EpisodeRunner
from vla_robust.evaluation.episodes.step_cache import StepCache
from vla_robust.evaluation.plan import Episode, make_plan
from vla_robust.evaluation.settings import EvaluationSettings
from vla_robust.evaluation.workers.pool import Pool
from vla_robust.policies import load_policy
from vla_robust.policies.live import describe_live_policy

COLUMNS = (
    *("Workers", "Simulators each", "Batch", "Steps/s", "Cores in use", "CPU ms a step"),
    *("This process, GB", "Largest other, GB", "All, GB", "GPU, GB"),
)


def policy_in_memory(options, device):
    if options.policy == "smolvla":
        from benchmarks.replan import build

        return build(device, options.tiny)
    if options.latency is None:
        return None
    policy = load_policy(options.policy, device=device)

    def sample(encoding, noise):
        time.sleep(options.latency)
        return torch.zeros(len(noise), policy.chunk_size, policy.action_dim, device=device)

    policy.encode, policy.sample = lambda *inputs: None, sample
    return policy


def warm_up(runner, job):
    """Start every simulator on the task, and take the policy through its first calls."""
    runner._start_processes()
    task = job.episode.task
    for simulator in runner._simulators:
        simulator.ask(StepCache.reset, 0, (task.name, 0, 0, NO_SHIFT))
    for simulator in runner._simulators:
        simulator.result(simulator.ask(StepCache.renderer))
    list(runner.run([[replace(job, episode=Episode(replace(task, max_steps=9), 0))]]))


def processes():
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def clocks():
    return time.perf_counter(), sum(sum(each.cpu_times()[:2]) for each in processes())


def gpu_bytes(device):
    free, total = torch.cuda.mem_get_info() if device.startswith("cuda") else (0, 0)
    return total - free


def measure(layout, options, plan, info, policy, kept):
    workers, simulators, batch = map(int, layout.split("x"))
    runner = EpisodeRunner(plan.env, plan.settings, plan.executed_steps, plan.device, 1, batch, simulators)
    if policy:
        runner.adopt(info, policy)
    while len(kept) > (0 if workers else simulators):
        kept.pop().close()
    runner._simulators += kept
    task, count = plan.spec.tasks[0], options.episodes * max(1, workers) * max(1, simulators)
    (job,) = plan.jobs("policy", info, None, Episode(replace(task, max_steps=options.steps), 0))
    # LIBERO has 50 initial states. Later rounds go by another name, and share no steps with the first.
    states = task.initial_states or count
    jobs = [
        replace(
            job, labels=(str(n // states), *job.labels[1:]), episode=Episode(job.episode.task, n % states)
        )
        for n in range(count)
    ]
    with Pool(runner, [plan.device] * workers) as pool, ThreadPoolExecutor(max(1, workers)) as threads:
        if workers:
            list(threads.map(lambda worker: worker.call(warm_up, job), pool._workers))
        else:
            warm_up(runner, job)
        before = clocks()
        steps = sum(row["steps"] for _, row in pool.run(jobs))
        wall, cpu = (after - start for after, start in zip(clocks(), before, strict=True))
        own, *others = (each.memory_full_info().pss for each in processes())
        memory = own, max(others, default=0), own + sum(others), gpu_bytes(plan.device)
        kept[:] = runner._simulators if simulators else []
        del runner._simulators[: len(kept)]
    speed = f"{steps / wall:.0f}", f"{cpu / wall:.1f}", f"{1e3 * cpu / steps:.2f}"
    return workers, simulators, batch, *speed, *(f"{each / 1e9:.2f}" for each in memory)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("layouts", nargs="+")
    parser.add_argument("--policy", default="tabletop")
    parser.add_argument("--env", default="tabletop")
    parser.add_argument("--device")
    parser.add_argument("--latency", type=float, help="seconds for each call of the stand-in")
    parser.add_argument("--episodes", type=int, default=32, help="for each process that simulates")
    parser.add_argument("--steps", type=int, default=48, help="of an episode")
    parser.add_argument("--tiny", action="store_true", help="a small SmolVLA, to try the script")
    options = parser.parse_args()
    in_memory = options.policy == "smolvla" or options.latency is not None
    if in_memory and not all(layout.startswith("0x") for layout in options.layouts):
        parser.error("That policy stays in this process. Give layouts with 0 workers.")
    plan = make_plan(
        find_environment(options.env), ["frozen"], ["clean"], EvaluationSettings(device=options.device)
    )
    policy = policy_in_memory(options, plan.device)
    info = describe_live_policy(policy) if policy else plan.admit(options.policy, None)
    print(f"| {' | '.join(COLUMNS)} |\n|{'---:|' * len(COLUMNS)}", flush=True)
    kept = []
    for layout in options.layouts:
        print(f"| {' | '.join(map(str, measure(layout, options, plan, info, policy, kept)))} |", flush=True)
    for simulator in kept:
        simulator.close()


if __name__ == "__main__":
    main()
