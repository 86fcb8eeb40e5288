"""`RobustnessEval`: simulated or recorded episodes beside anybody's LightningModule."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import nn

from vla_robust.callbacks.stacks import FROZEN, MethodEntry
from vla_robust.control import Method
from vla_robust.core.numbers import whole_number
from vla_robust.envs.base import EnvConfig
from vla_robust.errors import InputError
from vla_robust.evaluation.lightning.logged import PREFIX, log_stage
from vla_robust.evaluation.lightning.module import RolloutModule
from vla_robust.evaluation.lightning.monitors import Monitors
from vla_robust.evaluation.lightning.replays import Replays
from vla_robust.evaluation.lightning.rollouts import Rollouts, refuse_sharding
from vla_robust.faults import FaultEntry
from vla_robust.policies.live import find_live_policy


class RobustnessEval(Callback):
    """Evaluates the weights as they are, at the end of each epoch, validation and test, and logs the means.

    It leaves the weights, their gradients, the modules' modes and the global generators as it found them.
    In `fit` each evaluation is logged once, at `trainer.global_step`, as checkpoints are named.

    Args:
        policy: a LeRobot policy, with its two `processors`; or the result of `load_policy`. None takes the
            one that the LightningModule holds.
        methods: compared with each other, as in `run_benchmark`.
        data: a LeRobot dataset to replay, in the place of `env`. It then logs shifts of the actions, on
            `data_episodes`, or else on those that the Trainer's `Demonstrations` hold out.
        episodes: for each method and fault. None means 10, or with `data` as for `run_benchmark`.
        every_n_steps: in `fit`, evaluate after this many optimizer steps instead. Either way it also
            evaluates whenever a ModelCheckpoint, EarlyStopping or ReduceLROnPlateau is about to read one of
            its keys.
        settings: as for `run_benchmark`, but for what the Trainer decides.
    """

    def __init__(
        self,
        policy: nn.Module | None = None,
        processors: Sequence[Any] | None = None,
        env: str | EnvConfig | None = None,
        faults: Iterable[FaultEntry] | None = None,
        methods: Iterable[MethodEntry] | Mapping[str, MethodEntry] = (FROZEN,),
        *,
        data: str | Path | None = None,
        episodes: int | None = None,
        every_n_steps: int | None = None,
        cameras: Mapping[str, str] | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(policy, nn.Module | None):
            raise InputError(
                f"policy={policy!r} must be the policy object that is being trained, or None to find it in "
                "the LightningModule. To evaluate a saved policy, use `RolloutModule` or `run_benchmark`."
            )
        self._given, self._processors, self._cameras = policy, processors, cameras
        if data is not None and env is not None:
            raise InputError("Both data and env are set. Keep `data` to replay it, or `env` to simulate.")
        self._rollouts: Any = (
            Rollouts(
                env or "tabletop",
                methods,
                faults,
                {"episodes": 10 if episodes is None else episodes, **settings},
            )
            if data is None
            else Replays(data, methods, faults, {"episodes": episodes, **settings})
        )
        self._every = None if every_n_steps is None else whole_number("every_n_steps", every_n_steps, 1)
        self._keys: list[str] = []
        self._evaluated_at: int | None = None
        self._scores: dict[str, float] = {}
        self._loaded_step: int | None = None
        self.rows: list[Any] = []
        """One for each episode of the last evaluation, with its per-replan "traces"."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        refuse_sharding(trainer)
        self._evaluated_at, self._scores, self._loaded_step = None, {}, None
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        strays = [type(callback).__name__ for callback in callbacks if isinstance(callback, Method)]
        if strays and not isinstance(pl_module, RolloutModule):
            raise InputError(
                f"{strays[0]} is among the Trainer's callbacks, where it acts only on a RolloutModule. "
                f"Move it into RobustnessEval(methods=[{strays[0]}()])."
            )
        if sum(isinstance(callback, RobustnessEval) for callback in callbacks) > 1:
            raise InputError("Two RobustnessEval callbacks would log the same keys. Give one all the faults.")
        if stage == "fit" and self._rollouts.settings.calibration is not None:
            raise InputError(
                "A calibration holds for one set of weights, and `fit` changes them. Leave `calibration` "
                "out, and each evaluation makes its own."
            )

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """By now `configure_model` has built the policy, and no training step has been spent."""
        loaded = self._keys
        self._admit(trainer, pl_module)
        if loaded != self._keys:  # A checkpoint's scores are of other faults or methods.
            self._evaluated_at, self._scores = None, {}
        self._monitors = Monitors(trainer, self._keys)
        if {*map(id, self._policy.parameters())}.isdisjoint(map(id, pl_module.parameters())):
            raise InputError(
                f"The policy given to RobustnessEval is no part of {type(pl_module).__name__}, so training "
                "would never change its score. Give the object that the module holds, or leave `policy` out."
            )

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._last_step = trainer.global_step
        if self._evaluated_at == trainer.global_step:
            self._monitors.show(self._scores)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        last, step = self._last_step, trainer.global_step
        self._last_step = step
        # With several optimizers, a batch takes several steps and can pass a multiple.
        due = self._every and step // self._every > last // self._every
        if due or (step != last and self._monitors.read_after_step(batch_idx)):
            self._evaluate_in_fit(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._every or self._monitors.read_after_epoch():
            self._evaluate_in_fit(trainer)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            self.on_test_epoch_end(trainer, pl_module)
        elif not trainer.sanity_checking and (not self._every or self._monitors.read_after_validation()):
            self._evaluate_in_fit(trainer)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._admit(trainer, pl_module)
        self.rows = self._rollouts.run(trainer, self._policy)
        log_stage(pl_module, self._rollouts.scalars(self.rows), self._loaded_step)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """A resumed run repeats the hooks of its checkpoint's step, whose evaluation is logged already."""
        checkpoint[PREFIX] = {"step": self._evaluated_at, "scores": self._scores, "keys": self._keys}

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._loaded_step = checkpoint.get("global_step")
        if saved := checkpoint.get(PREFIX):
            self._evaluated_at, self._scores, self._keys = saved["step"], saved["scores"], saved["keys"]

    def _admit(self, trainer: Trainer, pl_module: LightningModule) -> None:
        holder = pl_module if self._given is None else self._given
        with torch.inference_mode(False):
            self._policy = find_live_policy(holder, self._processors, self._cameras)
            refuse_sharding(trainer, self._policy)
            if isinstance(self._rollouts, Replays):
                self._rollouts.admit(self._policy, trainer.datamodule)  # type: ignore[attr-defined]
            else:
                self._rollouts.admit(self._policy)
        self._keys = self._rollouts.keys

    def _evaluate_in_fit(self, trainer: Trainer) -> None:
        """Not through `log`, which skips or repeats a value to suit `log_every_n_steps` and the hook."""
        if self._evaluated_at == trainer.global_step:
            return
        self.rows = self._rollouts.run(trainer, self._policy)
        self._evaluated_at, self._scores = trainer.global_step, self._rollouts.scalars(self.rows)
        self._monitors.show(self._scores)
        for logger in trainer.loggers if trainer.is_global_zero else ():
            logger.log_metrics(self._scores | {"epoch": trainer.current_epoch}, trainer.global_step)
            logger.save()
