"""Samples per second of `lerobot-train` and of `fit`, on the same policy, dataset, batch and cores.

    python benchmarks/training.py [--policy DIR] [--data DIR] [--video] [--batch 32] [--steps 30] [--rounds 3]

By default it records tabletop demonstrations and trains the shipped policy, so nothing is downloaded. Each
command's own `main` runs in a fresh process, in fp32 and with every weight trained. The clock runs between
two optimizer steps, well after the start. Each round runs every command once, so that a change in the
machine's load falls on all of them.
"""

import argparse
import multiprocessing
import os
import runpy
import statistics
import sys
import tempfile
import time
from pathlib import Path

import av
import psutil
import torch
from lerobot.datasets import LeRobotDataset
from lerobot.scripts import lerobot_train  # noqa: F401  Imported once, for all the runs.
from lerobot.utils.import_utils import get_safe_default_video_backend
from torch.optim.optimizer import register_optimizer_step_post_hook

import vla_robust.workflows.fit.run  # noqa: F401
from vla_robust.core.observation import ACTION, STATE
from vla_robust.core.seeding import keyed_seed
from vla_robust.data.source import open_dataset
from vla_robust.envs.recording import Recording, cached_demonstrations
from vla_robust.envs.tabletop.config import TabletopConfig
from vla_robust.policies import describe_policy

PROCESSES = multiprocessing.get_context("fork")
BASELINE = "lerobot-train"
WARM_UP = 10
"""Steps. By then the loaders' queues are as full as they will stay."""
PREFETCHED = 4
"""Batches for each of LeRobot's workers."""


def looped(file):
    while True:
        with av.open(file) as video:
            yield from (frame.to_ndarray(format="rgb24") for frame in video.decode(video=0))


def demonstrations(episodes, video, footage=()):
    """`footage` names a video for each camera, whose frames then replace the rendered ones."""
    images = cached_demonstrations(TabletopConfig(), Recording(episodes))
    names = repr([str(file.absolute()) for file in footage])
    folder = images.with_name(f"{images.name}-video" + f"-{keyed_seed(names):x}" * bool(footage))
    if video and not folder.exists():
        source = open_dataset(images)
        meta, cameras = source.meta.info, {key: key for key in source.cameras}
        features = {key: meta.features[key] for key in (STATE, ACTION)}
        features |= {key: meta.features[key] | {"dtype": "video"} for key in cameras}
        filmed = dict(zip(cameras, map(looped, footage), strict=False))
        for key, frames in filmed.items():
            features[key] |= {"shape": next(frames).shape, "names": ["height", "width", "channels"]}
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            copy = LeRobotDataset.create("local/video", meta.fps, features, Path(scratch, "copy"))
            for episode in map(source.episode, range(episodes)):
                for seen, action in zip(episode.observations(cameras), episode.actions, strict=True):
                    frames = {**seen.frames, **{key: next(filmed[key]) for key in filmed}}
                    copy.add_frame({"task": seen.instruction, STATE: seen.state, ACTION: action, **frames})
                copy.save_episode(parallel_encoding=False)
            copy.finalize()
            copy.root.replace(folder)
    return folder if video else images


def commands(policy, data, options):
    steps = WARM_UP + options.steps
    theirs = {
        "policy.path": policy.folder,
        "discover_packages_path": "vla_robust.policies.builtin",
        "policy.device": options.device,
        "policy.push_to_hub": "false",
        "dataset.repo_id": "local/dataset",
        "dataset.root": data,
        "batch_size": options.batch,
        "steps": steps,
        "num_workers": options.workers,
        "dataloader_multiprocessing_context": "fork",  # It only shortens the start.
        "save_checkpoint": "false",
        "trackio.enable": "false",
        "output_dir": "run",
    }
    if policy.family == "smolvla":
        theirs |= {"policy.freeze_vision_encoder": "false", "policy.train_expert_only": "false"}
    ours = ["vla_robust.fit", f"policy={policy.folder}", f"data={data}", "evaluate=false", "output=run"]
    trainer = {"max_steps": steps, "batch_size": options.batch, "workers": options.workers}
    trainer |= {"accelerator": options.device, "precision": "32-true"}
    ours += [f"trainer.{key}={value}" for key, value in trainer.items()]
    return {
        BASELINE: ["lerobot.scripts.lerobot_train", *(f"--{key}={value}" for key, value in theirs.items())],
        **{
            f"{recipe}, frames {place}": [*ours, f"recipe={recipe}", f"trainer.memory_gb={memory}"]
            for place, memory in (("in memory", 4), ("on disk", 0))
            for recipe in ("blackout", "delayed")
        },
    }


def clocks():
    """Wall seconds, and the CPU seconds of this process and its loader's workers."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    this = psutil.Process()
    workers = sum(sum(child.cpu_times()[:2]) for child in this.children(recursive=True))
    return time.perf_counter(), sum(this.cpu_times()[:4]) + workers


def run_timed(command, steps, folder, results):
    """Puts the wall seconds, the CPU seconds and the peak bytes on a GPU, and ends without saving."""
    marks, taken, peak = [], 0, 0

    def after_step(*_):
        nonlocal taken, peak
        taken += 1
        peak = max(peak, torch.cuda.max_memory_allocated())  # LeRobot resets it at each step.
        if taken in (WARM_UP, WARM_UP + steps):
            marks.append(clocks())
        if len(marks) == 2:
            results.put([*(end - start for start, end in zip(*marks, strict=True)), peak])
            for process in (*psutil.Process().children(recursive=True), psutil.Process()):
                process.kill()

    register_optimizer_step_post_hook(after_step)
    os.chdir(folder)
    with Path("log").open("w") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    sys.argv = command
    runpy.run_module(command[0], run_name="__main__", alter_sys=True)


def measure(command, steps):
    results = PROCESSES.SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        process = PROCESSES.Process(target=run_timed, args=(command, steps, folder, results))
        process.start()
        process.join()
        if results.empty():
            sys.exit(f"{command[0]} failed:\n{Path(folder, 'log').read_text()}")
    return results.get()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--video", action="store_true", help="store the default demonstrations as videos")
    parser.add_argument("--footage", nargs=2, type=Path, default=(), help="videos to take their frames from")
    parser.add_argument("--only", default="", help="part of the names of our runs, such as 'on disk'")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    for name, default in {"batch": 32, "steps": 30, "rounds": 3, "workers": 2, "episodes": 20}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    video = options.video or bool(options.footage)
    data = (
        options.data.absolute() if options.data else demonstrations(options.episodes, video, options.footage)
    )
    policy, dataset = describe_policy(options.policy), open_dataset(data)
    if dataset.frames < (WARM_UP + options.steps + PREFETCHED * options.workers) * options.batch:
        parser.error(f"An epoch of {dataset.frames} frames would end on the clock. Give more data.")
    runs = commands(policy, data, options)
    runs = {name: runs[name] for name in runs if name == BASELINE or options.only in name}
    rounds = [{name: measure(runs[name], options.steps) for name in runs} for _ in range(options.rounds)]

    print(
        f"{policy.family} on {options.device}, {dataset.frames} frames as "
        f"{'videos' if dataset.meta.info.video_path else 'images'}, batch {options.batch}, "
        f"{options.workers} workers, LeRobot decodes with {get_safe_default_video_backend()}, "
        f"{torch.get_num_threads()} threads; medians and ranges of {options.rounds} rounds"
    )
    print(f"{'':28}{'samples/s':>14}{'ratio':>20}{'samples/CPU s':>16}{'ratio':>20}")
    for name in runs:
        line = f"{name:26}"
        for clock in (0, 1):
            rate = options.steps * options.batch / statistics.median(each[name][clock] for each in rounds)
            ratios = [each[BASELINE][clock] / each[name][clock] for each in rounds]
            line += f"{rate:16.1f}{statistics.median(ratios):8.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
        print(line)


if __name__ == "__main__":
    main()
