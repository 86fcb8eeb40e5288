"""Replays a recording through a policy in memory under a Lightning Trainer, shared among its ranks."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.utilities.seed import isolate_rng

from vla_robust.callbacks.stacks import MethodEntry, make_stacks
from vla_robust.control.assembly import Assembly
from vla_robust.control.calibration import find_calibration
from vla_robust.data.source import DatasetSource
from vla_robust.errors import check_choice
from vla_robust.evaluation.lightning.logged import PREFIX
from vla_robust.evaluation.lightning.rollouts import gather_rows, trainer_precision, trainer_ranks
from vla_robust.evaluation.offline.plan import open_recording, plan_replay
from vla_robust.evaluation.offline.replayer import Replayer
from vla_robust.evaluation.offline.selection import EPISODES
from vla_robust.evaluation.settings import EvaluationSettings, RecordingSettings
from vla_robust.faults import FaultEntry, make_faults
from vla_robust.policies import Policy
from vla_robust.policies.live import describe_live_policy
from vla_robust.records.row import OfflineRow

SETTINGS = (
    *("episodes", "frames", "seed", "executed_steps", "severity", "schedule", "fault_cameras"),
    *("calibration", "weak_policy", "batch"),
)
_OF_A_CELL = ("action_shift", "action_error", "gripper_flips", "held")
_POLICY = "policy"


class Replays:
    """The same frames at every `run`. As `Rollouts`, but its `keys` are known only after `admit`."""

    def __init__(
        self,
        data: str | Path,
        methods: Iterable[MethodEntry] | Mapping[str, MethodEntry],
        faults: Iterable[FaultEntry] | None,
        settings: Mapping[str, Any],
    ) -> None:
        of_data = [each.name for each in fields(RecordingSettings)]
        for name in settings:
            check_choice("setting", name, [*SETTINGS, *of_data[1:]])
        self._recording = RecordingSettings(str(data), *map(settings.get, of_data[1:]))
        own = {name: value for name, value in settings.items() if name in SETTINGS}
        self.settings, self._stacks = EvaluationSettings(device="cpu", workers=0, **own), make_stacks(methods)
        self._faults = faults if faults is None or isinstance(faults, str | Sequence) else list(faults)
        if self._faults is not None:  # For their spelling. Their cameras are the policy's.
            make_faults(self._faults)

    def admit(self, policy: Policy, training: Any = None) -> None:
        """If `training` is `Demonstrations` of this recording, the default is the episodes it holds out."""
        policies, recording = {_POLICY: describe_live_policy(policy)}, self._recording
        dataset, source = open_recording(recording, policies.values()), getattr(training, "source", None)
        shared = isinstance(source, DatasetSource) and Path(source.meta.root).samefile(dataset.meta.root)
        held_out = sorted(getattr(training, "held_out", ()))
        if shared and held_out and recording.data_episodes is None:
            recording = replace(recording, data_episodes=held_out[: self.settings.episodes or EPISODES])
        self._plan = plan_replay(
            recording, policies, self._stacks, self._faults, self.settings, dataset, policy
        )
        Replayer(self._plan, _POLICY, Assembly(policy, "stored"))
        if shared and (trained := sorted({*self._plan.episodes} - {*held_out})):
            warnings.warn(
                f"RobustnessEval replays episodes that the training uses, so its errors are too good. Give "
                f"Demonstrations held_out={trained}, or fewer.",
                stacklevel=2,
            )

    @property
    def keys(self) -> list[str]:
        plan = self._plan
        cells = product(plan.stacks, [fault.label for fault in plan.faults], _OF_A_CELL)
        keys = ["action_shift", "action_error", "faulty_error", "sampling_spread"]
        keys += [f"camera_shift/{name}" for name in plan.camera_names(_POLICY)]
        keys += [*(f"{method}/action_shift" for method in plan.stacks), *map("/".join, cells)]
        return [f"{PREFIX}/{key}" for key in keys]

    def run(self, trainer: Trainer, policy: Policy) -> list[OfflineRow]:
        """Every rank calls this and gets all the rows."""
        plan, ranks = self._plan, trainer_ranks(trainer)
        rows, failure = list[OfflineRow](), None
        try:
            with isolate_rng(), torch.inference_mode(False):
                replayer = Replayer(plan, _POLICY, Assembly(policy, trainer_precision(trainer)))
                if plan.statistics:
                    given = self.settings.calibration
                    made = replayer.calibrate(plan.statistics) if given is None else find_calibration(given)
                    replayer.use_calibration(made)
                replayer.use_patches(replayer.optimise_patch)
                for number in plan.episodes[ranks.rank :: ranks.size]:
                    rows += replayer.rows(number, replayer.cells)
        except Exception as error:  # The other ranks would wait for this one for ever.
            failure = error
        return sorted(gather_rows(ranks, rows, failure), key=lambda row: plan.episodes.index(row["episode"]))

    def scalars(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        """Without the keys that no episode measured."""
        values, first = defaultdict[str, list[float]](list), next(iter(self._plan.stacks))
        for row in rows:
            method, reference = row["method"], row["reference"]
            found = {f"{method}/{row['fault']}/{name}": row[name] for name in _OF_A_CELL}
            found |= {"action_error": reference["action_error"], "sampling_spread": row["sampling_spread"]}
            found |= {f"camera_shift/{name}": fmean(own) for name, own in reference["camera_shifts"].items()}
            if row["fault_began"]:
                found[f"{method}/action_shift"] = row["action_shift"]
                if method == first:
                    found |= {"action_shift": row["action_shift"], "faulty_error": row["action_error"]}
            for key, value in found.items():
                values[key] += [] if value is None else [value]
        return {f"{PREFIX}/{key}": fmean(own) for key, own in values.items() if own}
