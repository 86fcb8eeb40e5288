"""Time and memory of a DART merge at full size, on one thread: `python benchmarks/merge.py smolvla`.

`smolvla` merges three whole checkpoints, and again with a plain two-SVDs-per-matrix version. `sample` does
that with about a sixteenth of SmolVLA's matrices. `pi05` merges π0.5's token embedding and one tensor of each
other shape. Every tensor is changed, by updates whose j-th singular value falls as 1/j. Each merge runs in a
process of its own, which measures itself.
"""

import argparse
import json
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from vla_robust.arithmetic import apply_vector, merge_policies
from vla_robust.arithmetic.checkpoints import CONFIG, PROCESSORS
from vla_robust.arithmetic.tensor_files import Spec, TensorFiles, tensor_writer
from vla_robust.arithmetic.tensors import squared_norm
from vla_robust.core.weight_files import WEIGHTS
from vla_robust.policies.checkpoint.sources import find_policy

ROLES = ("base", "source", "target")
ALPHA = 0.8
UPDATE_SIZE = 3e-4
"""The root mean square of an update's entries. The weights' is 0.02."""
SAMPLE = {
    **{(768, 768): 4, (3072, 768): 1, (768, 3072): 1},
    **{(960, 960): 2, (320, 960): 2, (2560, 960): 2, (960, 2560): 1},
    **{(960, 720): 1, (320, 720): 2, (720, 960): 1, (2048, 720): 2, (720, 2048): 1},
    (6160, 960): 1,
}
"""Matrices by shape: a layer of SmolVLA's three towers, and a sixteenth of its two token tables."""


def real_shapes(policy: str) -> dict[str, tuple[int, ...]]:
    """From LeRobot's class with its default config. SmolVLA downloads its backbone's config for that."""
    if policy == "pocket":
        return {name: shape for name, (shape, _) in TensorFiles([find_policy(None) / WEIGHTS]).specs.items()}
    if policy == "sample":
        return {
            f"{rows}x{columns}.{number}.weight": (rows, columns)
            for (rows, columns), count in SAMPLE.items()
            for number in range(count)
        }
    from lerobot.policies import get_policy_class, make_policy_config

    config = make_policy_config(policy, device="cpu")
    config.device = "meta"
    with torch.device("meta"):
        model = get_policy_class(policy)(config)
    shapes = {name: tuple(weight.shape) for name, weight in model.named_parameters()}
    if policy == "pi05":
        # The two language heads take no part in training.
        first = {shape: name for name, shape in reversed(shapes.items()) if "lm_head" not in name}
        shapes = {name: shape for shape, name in first.items()}
    return shapes


def decaying(rows: int, columns: int) -> Tensor:
    """Random directions on both sides, the j-th of them with weight 1/j."""
    count = min(rows, columns)
    matrix = torch.randn(rows, count).div_(torch.arange(1, count + 1)) @ torch.randn(count, columns)
    return matrix.mul_(UPDATE_SIZE * (matrix.numel() / squared_norm(matrix)) ** 0.5)


def write_checkpoints(policy: str, folder: Path) -> int:
    """Both fine-tunes learn the same task, and each adds its own domain at half that size."""
    torch.manual_seed(0)
    specs = {name: Spec(shape, torch.float32) for name, shape in real_shapes(policy).items()}
    for role in ROLES:
        (folder / role).mkdir()
        for file in (CONFIG, *PROCESSORS):
            (folder / role / file).write_text(json.dumps({"type": policy}))
    base, source, target = (tensor_writer(folder / role / WEIGHTS, specs, {}) for role in ROLES)
    with base as write_base, source as write_source, target as write_target:
        for name, (shape, _) in specs.items():
            weight = torch.randn(shape).mul_(0.02)
            write_base(name, weight)
            matrix = weight.view(shape[0], -1)
            matrix += decaying(*matrix.shape)
            for write in (write_source, write_target):
                write(name, decaying(*matrix.shape).mul_(0.5).add_(matrix))
    return sum(spec.size for spec in specs.values()) // 4


def plain_vector(source: Tensor, target: Tensor) -> Tensor:
    """The rule as it is written down, with our tolerance for tied energies."""
    source_directions = torch.linalg.svd(source, full_matrices=False).U
    directions, values, _ = torch.linalg.svd(target, full_matrices=False)
    shares = values.square().cumsum(0) / (values.square().sum() + 1e-6)
    rank = int((shares < 0.9975).sum()) + 1
    gamma = squared_norm(directions[:, :rank].T @ source) ** 0.5 / (squared_norm(source) ** 0.5 + 1e-6)
    energies = (directions.T @ source_directions).square().sum(0)
    falling = energies.sort(descending=True).values
    last = min(int((falling.cumsum(0) < gamma * falling.sum()).sum()), len(falling) - 1)
    kept = source_directions[:, energies >= falling[last] - 1e-4]
    return gamma * (target - kept @ (kept.T @ source))


def plain_merge(folder: Path) -> None:
    base, source, target = (load_file(folder / role / WEIGHTS) for role in ROLES)
    merged = {}
    for name, weight in base.items():
        old, new = source[name] - weight, target[name] - weight
        vector = new - old if weight.ndim < 2 else plain_vector(old.flatten(1), new.flatten(1))
        merged[name] = weight + ALPHA * vector.view_as(weight)
    save_file(merged, folder / "plain.safetensors")


def our_merge(folder: Path) -> None:
    merge_policies(*(folder / role for role in ROLES), folder / "ours", ALPHA)


def another_alpha(folder: Path) -> None:
    apply_vector(folder / "base", folder / "ours", folder / "halved", ALPHA / 2)


def measured(merge: Callable[[Path], None], folder: Path) -> tuple[float, float, float]:
    """CPU seconds, wall seconds, and the peak resident memory in GB, with imports and mapped files."""
    cpu, wall = time.process_time(), time.perf_counter()
    merge(folder)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return time.process_time() - cpu, time.perf_counter() - wall, peak


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare(folder: Path) -> None:
    base, source, target, ours = (TensorFiles([folder / role / WEIGHTS]) for role in (*ROLES, "ours"))
    plain = TensorFiles([folder / "plain.safetensors"])
    errors = {name: squared_norm(ours[name] - plain[name]) for name in base.specs}
    sizes = {name: squared_norm(plain[name] - base[name]) for name in base.specs}
    shares = {name: (errors[name] / sizes[name]) ** 0.5 for name in errors}
    apart = sorted((name for name in shares if shares[name] > 1e-3), key=shares.__getitem__, reverse=True)
    print(f"The updates differ by {(sum(errors.values()) / sum(sizes.values())) ** 0.5:.1e} of their norm.")
    print(f"{len(apart)} of {len(shares)} tensors differ by over 1e-3. Errors of the first five, by float64:")
    for name in apart[:5]:
        moves = ((tuned[name] - base[name]).flatten(1).double() for tuned in (source, target))
        truth = base[name] + ALPHA * plain_vector(*moves).view_as(base[name])
        first, second = (
            (squared_norm(merged[name] - truth) / sizes[name]) ** 0.5 for merged in (ours, plain)
        )
        print(f"  ours {first:.1e}, plain {second:.1e}: {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", choices=["smolvla", "sample", "pi05"])
    parser.add_argument("--scratch", help="a folder with 20 GB free; the default is the system's")
    arguments = parser.parse_args()
    merges = {"ours": our_merge, "another alpha": another_alpha}
    if arguments.policy != "pi05":
        merges["plain"] = plain_merge
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        folder, seconds = Path(scratch), {}
        print(
            f"{in_new_process(write_checkpoints, arguments.policy, folder) / 1e6:.0f} M weights", flush=True
        )
        for label, merge in merges.items():
            seconds[label], wall, peak = in_new_process(measured, merge, folder)
            print(f"{label:<14}{seconds[label]:6.1f} s CPU {wall:6.1f} s wall {peak:5.2f} GB", flush=True)
        if "plain" in merges:
            print(f"Ours is {seconds['plain'] / seconds['ours']:.2f} times as fast, in CPU time.")
            compare(folder)


if __name__ == "__main__":
    main()
