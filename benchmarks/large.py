"""The memory and the speed of training at full size, as Markdown tables.

    python -m benchmarks.large estimates      counted from the real classes on the meta device; needs no GPU
    python -m benchmarks.large memory         the estimates beside the measured peaks of two real steps
    python -m benchmarks.large speed          `fit` beside `lerobot-train`, on SmolVLA

The policies have random weights and two cameras. The data are tabletop demonstrations, which each policy
scales up to its own size of frame. Each row is printed as it ends.
"""

import argparse
import gc
import logging
import tempfile
import traceback
import warnings
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from io import StringIO
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace

import torch
from lightning import Callback, Trainer
from lightning.pytorch.strategies import SingleDeviceStrategy
from transformers.utils.logging import disable_progress_bar

from benchmarks import training
from benchmarks.full_size import entries, random_policy, save_smolvla
from vla_robust.core.ranks import ALONE
from vla_robust.policies import describe_policy
from vla_robust.policies.families import COMPONENTS
from vla_robust.training import BlackoutModule, Demonstrations, TrainingSettings
from vla_robust.training.capacity import LORA_RANK, Capacity
from vla_robust.training.memory import OVERHEAD, count_weights
from vla_robust.training.settings import LoraSettings, ScratchSettings, TrainerSettings

NAMES = {"smolvla": "SmolVLA", "pi05": "π0.5", "groot": "GR00T N1.7"}
CARD = 24
"""GB. A measured run is held to this, less the estimate's allowance for CUDA itself."""
EXPERT = {"train": ("expert",), "rank": 0}
MEASURED = {
    "smolvla": [
        {},
        {"batch_size": 8},
        {"batch_size": 32, "gradient_checkpointing": True},
        EXPERT | {"batch_size": 64},
    ],
    "pi05": [{}],
    "groot": [{}],
}
"""Changes to the default for such a card."""


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def header(words, figures):
    row(*words, *figures)
    print("|---" * len(words) + "|---:" * len(figures) + "|", flush=True)


def gb(size):
    return f"{size / 1e9:.1f}"


def capacity_of(family, settings):
    trainer = TrainerSettings(precision="bf16-mixed", accelerator="cpu", device_memory_gb=CARD)
    chosen = TrainingSettings(trainer, scratch=ScratchSettings(family, settings))
    return Capacity.of(chosen, None, ALONE, cameras=2)


def what_trains(load):
    text = "all" if len(load.train) == len(COMPONENTS) else ", ".join(load.train)
    return text + f", LoRA {load.rank}" * bool(load.rank) + ", checkpointing" * load.gradient_checkpointing


def estimates(options, folder):
    header(
        ("Policy", "What trains", f"Default on {CARD} GB"),
        ("Trained, M", "Weights, GB", "Optimizer, GB", "Activations, GB", "Estimate, GB"),
    )
    for family in options.families:
        capacity = capacity_of(family, entries(family, folder, options.tiny))
        default = capacity.load(capacity.rank())
        default = replace(default, batch_size=options.batch or default.batch_size)
        for changes in ({"rank": 0}, {"rank": LORA_RANK}, EXPERT):
            load = replace(default, **changes, gradient_checkpointing=False)
            load = replace(load, gradient_checkpointing=capacity.footprint(load).total > CARD * 1e9)
            parts, trained = (
                capacity.footprint(load),
                count_weights(capacity.policy, load.train, load.rank)[0],
            )
            sizes = map(gb, (parts.weights, parts.optimizer, parts.activations, parts.total))
            row(NAMES[family], what_trains(load), "yes" * (load == default), f"{trained / 1e6:,.0f}", *sizes)


class DoneError(Exception):
    """Ends a fit without moving its weights back to the host."""


class InPlace(SingleDeviceStrategy):
    def teardown(self):
        pass


class Peak(Callback):
    """The bytes that tensors took in the steps, and that the allocator held for them.

    Before the steps the policy was there in fp32, unlike in `fit`.
    """

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        if trainer.global_step == trainer.max_steps:
            self.sizes = self.read()
            raise DoneError


class CudaPeak(Peak):
    """It also holds the steps to a card's memory."""

    def on_train_start(self, trainer, module):
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        whole = torch.cuda.get_device_properties(module.device).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, (CARD * 1e9 - OVERHEAD) / whole))

    def read(self):
        return gb(torch.cuda.max_memory_allocated()), gb(torch.cuda.max_memory_reserved())


class CpuPeak(Peak):
    """The CPU's allocator reserves nothing and keeps no peak, but it tells the profiler of every block."""

    def on_train_start(self, trainer, module):
        self.weights = sum(each.nbytes for each in (*module.parameters(), *module.buffers()))
        self.profile = torch.profiler.profile(profile_memory=True)
        self.profile.start()

    def read(self):
        self.profile.stop()
        blocks = [each for each in self.profile.profiler.kineto_results.events() if each.name() == "[memory]"]
        changes = (each.nbytes() for each in sorted(blocks, key=lambda each: each.start_ns()))
        return gb(self.weights + max(accumulate(changes))), ""


def peak(family, settings, load, options):
    policy = random_policy(family, settings, options.data, options.device)
    meter = CudaPeak() if options.device == "cuda" else CpuPeak()
    module = BlackoutModule(
        policy,
        train=load.train,
        lora=LoraSettings(load.rank),
        gradient_checkpointing=load.gradient_checkpointing,
    )
    trainer = Trainer(
        accelerator=options.device,
        strategy=InPlace(torch.device(options.device, 0) if options.device == "cuda" else "cpu"),
        devices=1,
        precision=load.precision,
        max_steps=2,  # The second is the first that begins with AdamW's moments.
        callbacks=[meter],
        barebones=True,
    )
    with suppress(DoneError), redirect_stdout(StringIO()):
        trainer.fit(module, Demonstrations(options.data, policy, batch_size=load.batch_size))
    return meter.sizes


def memory(options, folder):
    header(
        ("Policy", "What trains"),
        ("Batch", "Tensors, estimated", "Tensors, measured", "In all, estimated", "Reserved, measured"),
    )
    failed = False
    for family in options.families:
        settings = entries(family, folder, options.tiny)
        capacity = capacity_of(family, settings)
        for changes in [{"batch_size": options.batch}] if options.batch else MEASURED[family]:
            load = replace(capacity.load(capacity.rank()), **changes)
            parts = capacity.footprint(load)
            try:
                tensors, reserved = peak(family, settings, load, options)
            except Exception:
                traceback.print_exc()
                tensors, reserved, failed = "failed", "failed", True
            row(
                NAMES[family],
                what_trains(load),
                load.batch_size,
                gb(parts.tensors),
                tensors,
                gb(parts.total),
                reserved,
            )
            gc.collect()
            if options.device == "cuda":
                torch.cuda.set_per_process_memory_fraction(1.0)
    return failed


def speed(options, folder):
    """Without autocast, `lerobot-train` computes in the stored types, which is its default."""
    # This process must not open the GPU, or the runs that it forks could not.
    saving = training.PROCESSES.Process(
        target=save_smolvla, args=(folder, options.data, options.device, options.tiny)
    )
    saving.start()
    saving.join()
    policy = describe_policy(Path(folder, "policy"))
    header(("What trains", "Command"), ("Batch", "Samples/s", "Ratio", "Peak tensors, GB"))
    for case in options.cases:
        trains, batch = case.split(":")
        run = SimpleNamespace(**vars(options) | {"batch": int(batch)})
        commands = training.commands(policy, options.data, run)
        theirs, ours = commands[training.BASELINE], commands["blackout, frames in memory"]
        ours = [each.replace("32-true", "bf16-mixed") for each in ours]
        if trains == "expert":
            theirs = [each for each in theirs if not each.startswith(("--policy.freeze", "--policy.train_"))]
            theirs, ours = [*theirs, "--policy.train_state_proj=false"], [*ours, "train=[expert]"]
        runs = {
            "`lerobot-train`, bf16 autocast": [*theirs, "--accelerator.mixed_precision=bf16"],
            "`fit`": ours,
        }
        runs |= {} if options.quick else {"`lerobot-train`, no autocast": theirs}
        first = None
        for name, command in runs.items():
            seconds, _, tensors = training.measure(command, options.steps)
            first = first or seconds
            rate = f"{options.steps * run.batch / seconds:.1f}"
            row(trains, name, batch, rate, f"{first / seconds:.2f}", gb(tensors))


def main(arguments=None):
    tables = {"estimates": estimates, "memory": memory, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--families", nargs="+", choices=NAMES, default=list(NAMES))
    parser.add_argument(
        "--cases", nargs="+", default=["expert:64", "all:8", "all:32"], help="what trains:batch"
    )
    parser.add_argument("--batch", type=int, help="for each family's default, in the estimates and memory")
    parser.add_argument("--quick", action="store_true", help="leave out `lerobot-train` without autocast")
    parser.add_argument("--data", type=Path, help="a dataset with two cameras")
    parser.add_argument("--device", default="cuda", choices=("cpu", "cuda"))
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--workers", type=int, default=8, help="of `lerobot-train`'s loader")
    parser.add_argument("--tiny", action="store_true", help="small models, to try the command")
    options = parser.parse_args(arguments)
    logging.disable(logging.WARNING)  # The libraries' notices would break up the tables.
    warnings.simplefilter("ignore")
    disable_progress_bar()
    if options.table != "estimates":
        options.data = options.data.absolute() if options.data else training.demonstrations(20, video=False)
    with tempfile.TemporaryDirectory() as folder:
        return tables[options.table](options, folder)


if __name__ == "__main__":
    raise SystemExit(main())
