"""A whole training run: check the inputs, train or resume, export."""

import logging
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Trainer
from lightning.pytorch.loggers import Logger

from vla_robust.core.atomic import DRAFT
from vla_robust.core.exits import ordinary_exits
from vla_robust.core.ranks import ALONE, Ranks
from vla_robust.errors import InputError
from vla_robust.faults.attacks import read_patch, write_patch
from vla_robust.policies.base import Policy
from vla_robust.policies.export import export_policy
from vla_robust.training.capacity import Capacity
from vla_robust.training.data import Demonstrations
from vla_robust.training.hardware import (
    check_ranks,
    choose_accelerator,
    choose_precision,
    matmul_precision,
    trainer_options,
)
from vla_robust.training.module import FinetuneModule
from vla_robust.training.patch_defence import PatchDefenceModule, dataset_patch
from vla_robust.training.plan import check_training, starting_policy, training_faults
from vla_robust.training.progress import StepProgress
from vla_robust.training.saving import OnlyWhatChanges, SaveState, saved_choices
from vla_robust.training.settings import AUTO, FSDP, TrainerSettings, TrainingSettings
from vla_robust.training.signals import Signals

EXPORT = "policy"
EARLY_EXPORT = "policy_early"
STATE = "resume.ckpt"
PATCH = "patch.png"


def train(
    settings: TrainingSettings,
    *,
    policy: str | Path | None,
    data: str | Path,
    output: Path,
    loggers: Sequence[Logger] = (),
    module_class: Callable[..., FinetuneModule] = FinetuneModule,
    ranks: Ranks = ALONE,
) -> Path:
    """Train, and return `output/policy`. A second call resumes, or returns at once if finished.

    The caller must ensure that `output` belongs to the same settings and inputs. In a distributed job every
    rank calls this, and only rank 0 writes.
    """
    output = Path(output)
    state = output / STATE
    check_ranks(settings.trainer, ranks)
    if ranks.lead((output / EXPORT).is_dir):
        return output / EXPORT
    resuming = ranks.lead(lambda: _can_resume(state))
    if resuming:
        settings = _as_begun(settings, *ranks.lead(lambda: saved_choices(state)))
    with ranks.together():
        plan = check_training(settings, policy=policy, data=data)
    settings = ranks.lead(lambda: _fitted(settings, Capacity.of(settings, policy, ranks, len(plan.cameras))))
    with ranks.together():
        plan.dataset.fetch()
        model = starting_policy(settings, plan)
        demonstrations = Demonstrations(
            plan.dataset,
            model,
            batch_size=settings.trainer.batch_size,
            cameras=plan.cameras,
            held_out=settings.held_out or (),
            seed=settings.seed,
            memory_gb=settings.trainer.memory_gb,
            workers=settings.trainer.workers,
        )
        _ = demonstrations.samples  # Decode now, so that an error in the dataset reaches every rank.
    if settings.patch.weight is not None:
        patch = ranks.lead(lambda: _patch(settings, model, demonstrations, output / PATCH))
        module_class = partial(PatchDefenceModule, patch=patch, weight=settings.patch.weight)
    options: dict[str, Any] = {
        name: getattr(settings, name) for name in ("train", "optimizer", "lora", "seed")
    }
    options["faults"] = training_faults(settings, plan.cameras)

    def export(name: str) -> None:
        """Under FSDP, rank 0 gathers the weights into a new, unsharded policy."""
        weights = (
            trainer.strategy.lightning_module_state_dict() if settings.trainer.strategy == FSDP else None
        )
        with ranks.together():
            if ranks.leads and not (output / name).exists():
                whole = model
                if weights is not None:
                    whole = starting_policy(settings, plan)
                    module_class(whole, **options).load_state_dict(weights)
                export_policy(whole, output / name)

    module = module_class(model, **options)
    module.gradient_checkpointing |= bool(settings.trainer.gradient_checkpointing)
    with _quiet_lightning(), ordinary_exits(), matmul_precision(settings.trainer), _room_on_device():
        trainer = _trainer(settings, module, output, loggers, ranks, export)
        trainer.fit(module, demonstrations, ckpt_path=state if resuming else None, weights_only=True)
    export(EXPORT)
    for file in (state, state.with_suffix(DRAFT)) if ranks.leads else ():
        file.unlink(missing_ok=True)
    return output / EXPORT


def _as_begun(settings: TrainingSettings, precision: str, rank: int) -> TrainingSettings:
    """What a run chose for itself stays as it is, on any machine."""
    if settings.trainer.precision == AUTO:
        settings = replace(settings, trainer=replace(settings.trainer, precision=precision))
    return (
        replace(settings, lora=replace(settings.lora, rank=rank)) if settings.lora.rank is None else settings
    )


def _fitted(settings: TrainingSettings, capacity: Capacity) -> TrainingSettings:
    rank = capacity.rank()
    trainer = replace(settings.trainer, gradient_checkpointing=capacity.check(rank))
    if summary := capacity.describe(rank):
        print(summary, flush=True)
    return replace(settings, trainer=trainer, lora=replace(settings.lora, rank=rank))


@contextmanager
def _room_on_device() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(
            "The GPU ran out of memory. If other programs use it, stop them, or give what they leave as "
            "trainer.device_memory_gb. Otherwise lower "
            "trainer.batch_size and raise trainer.accumulate_grad_batches, or set lora.rank=32."
        ) from error


def _can_resume(state: Path) -> bool:
    if state.exists() and not zipfile.is_zipfile(state):
        raise InputError(f"The checkpoint {state} is damaged. Delete it to train from the start.")
    return state.exists()


def _patch(settings: TrainingSettings, policy: Policy, data: Demonstrations, file: Path) -> np.ndarray:
    if not file.exists():
        print(f"Optimising the patch to train against, into {file}.", flush=True)
        given = {name: getattr(settings.patch, name) for name in ("iterations", "rate")}
        given = {name: value for name, value in given.items() if value is not None}
        with _on_device(policy, settings.trainer):
            write_patch(dataset_patch(policy, data, seed=settings.seed, **given), file)
    return read_patch(file)


@contextmanager
def _on_device(policy: Policy, settings: TrainerSettings) -> Iterator[None]:
    """For gradients with respect to the frames. A large family computes them as it would train."""
    device = choose_accelerator(settings)
    policy.widen()
    with ExitStack() as stack:
        if policy.large and choose_precision(settings) == "bf16-mixed":
            policy.storage.narrow(policy.requires_grad_(False).narrowable())
            stack.enter_context(torch.autocast(device, torch.bfloat16))
        if settings.gradient_checkpointing:
            stack.enter_context(policy.recomputing())
        policy.to(device)
        yield
    policy.cpu().widen()


def _trainer(
    settings: TrainingSettings,
    module: FinetuneModule,
    output: Path,
    loggers: Sequence[Logger],
    ranks: Ranks,
    export: Callable,
) -> Trainer:
    def export_early(step: int) -> None:
        if step == settings.early_step:
            export(EARLY_EXPORT)

    chosen, signals = settings.trainer, Signals()
    saver = SaveState(output / STATE, chosen.checkpoint_every, signals, ranks, export_early)
    callbacks = [signals, saver, OnlyWhatChanges(module, output / STATE)]
    return Trainer(
        **trainer_options(chosen, ranks),
        max_steps=chosen.max_steps,
        accumulate_grad_batches=chosen.accumulate_grad_batches,
        log_every_n_steps=min(chosen.log_every_n_steps, chosen.max_steps),
        logger=list(loggers) or False,
        callbacks=[*callbacks, *([StepProgress()] if ranks.leads else [])],
        default_root_dir=output,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hide Lightning's notices about its own set-up, and warnings that a user can do nothing about."""
    log = logging.getLogger("lightning.pytorch")
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended before the epoch")
            warnings.filterwarnings("ignore", "The number of training batches")
            warnings.filterwarnings("ignore", r".*isinstance\(treespec, LeafSpec\)")
            yield
    finally:
        log.setLevel(level)
