"""Chooses the devices, precision and strategy of Lightning's Trainer."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lightning.pytorch.accelerators import CUDAAccelerator, MPSAccelerator
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, ModelParallelStrategy

from vla_robust.core.ranks import Ranks
from vla_robust.errors import InputError
from vla_robust.training.saving import DirectIO
from vla_robust.training.settings import AUTO, FSDP, TrainerSettings


def choose_accelerator(settings: TrainerSettings) -> str:
    asked = settings.accelerator
    present = {"cuda": CUDAAccelerator.is_available(), "mps": MPSAccelerator.is_available(), "cpu": True}
    candidates = {AUTO: ("cuda", "mps", "cpu"), "gpu": ("cuda", "mps")}.get(asked, (asked,))
    found = next((name for name in candidates if present[name]), None)
    if found is None:
        raise InputError(f"trainer.accelerator={asked}, but PyTorch sees no such device. Use auto or cpu.")
    if found == "cpu" and settings.precision == "16-mixed":
        raise InputError("trainer.precision=16-mixed needs a GPU. On a CPU use 32-true or bf16-mixed.")
    return found


def choose_precision(settings: TrainerSettings) -> str:
    """`auto` takes bf16 only where the GPU supports it natively, since emulated bf16 is slower than fp32."""
    if settings.precision != AUTO:
        return settings.precision
    native = choose_accelerator(settings) == "cuda" and torch.cuda.is_bf16_supported(False)
    return "bf16-mixed" if native else "32-true"


@contextmanager
def matmul_precision(settings: TrainerSettings) -> Iterator[None]:
    """TF32 for the training alone: the evaluation after it has a setting of its own."""
    with ExitStack() as undo:
        if choose_accelerator(settings) == "cuda":
            for backend in (torch.backends.cuda.matmul, torch.backends.cudnn):
                undo.callback(setattr, backend, "allow_tf32", backend.allow_tf32)
                backend.allow_tf32 = settings.tf32  # type: ignore[union-attr]
        yield


def check_ranks(settings: TrainerSettings, ranks: Ranks) -> None:
    accelerator = choose_accelerator(settings)
    if settings.strategy == FSDP and ranks.size == 1:
        raise InputError(
            "trainer.strategy=fsdp splits the policy over several processes, and this is the only one. "
            "Start the command with torchrun or srun, or leave the setting out."
        )
    if ranks.size > 1 and accelerator == "mps":
        raise InputError("Several processes cannot train on mps. Use one, or trainer.accelerator=cpu.")
    if accelerator == "cuda" and (gpus := torch.cuda.device_count()) < ranks.per_node:
        raise InputError(
            f"This node runs {ranks.per_node} processes, which see {gpus} GPUs. Start one process per GPU, "
            "and let each see them all: in Slurm, ask for --gpus-per-node and not --gpus-per-task."
        )


def trainer_options(settings: TrainerSettings, ranks: Ranks) -> dict[str, Any]:
    strategy: Any = AUTO
    if settings.strategy == FSDP:
        strategy = ModelParallelStrategy(ranks.size, 1, save_distributed_checkpoint=False)
    elif ranks.size > 1:
        # Without find_unused_parameters, DDP rebuilds its gradient buckets after the first step. A resumed
        # run would then sum gradients in another order than an uninterrupted one.
        strategy = DDPStrategy(find_unused_parameters=True, gradient_as_bucket_view=True)
    return {
        "accelerator": choose_accelerator(settings),
        "precision": choose_precision(settings),
        "strategy": strategy,
        "devices": ranks.per_node,
        "num_nodes": ranks.size // ranks.per_node,
        # LightningEnvironment keeps a single process from joining the Slurm allocation that it runs in.
        "plugins": [ranks.cluster or LightningEnvironment(), DirectIO()],
    }
