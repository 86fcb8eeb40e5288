"""Fits a run to its device before any weight is loaded: chooses what is unset, or says what would fit."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import psutil
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.utils.constants import OBS_IMAGES

from vla_robust.core.limits import cgroup_limits
from vla_robust.core.ranks import Ranks
from vla_robust.errors import InputError
from vla_robust.policies.base import Policy
from vla_robust.policies.checkpoint.info import describe_policy, read_config
from vla_robust.policies.checkpoint.peft_adapter import require_peft
from vla_robust.policies.families import FROM_BASE_MODEL, family_class
from vla_robust.policies.scratch import new_config
from vla_robust.training.hardware import choose_accelerator, choose_precision
from vla_robust.training.memory import Footprint, Load, footprint, outline
from vla_robust.training.settings import FSDP, TrainerSettings, TrainingSettings

LORA_RANK = 32
"""As openpi gives π0.5's expert."""
SMALL = 100e6
"""Bytes of weights below which nothing is estimated."""
_NAMES = {"rank": "lora.rank", "train": "train"}


def device_memory(settings: TrainerSettings, ranks: Ranks) -> float:
    """In bytes. All of it and not what is free, so that a machine always makes the same choice."""
    if settings.device_memory_gb is not None:
        return 1e9 * settings.device_memory_gb
    accelerator = choose_accelerator(settings)
    if accelerator == "cuda":
        return min(torch.cuda.get_device_properties(gpu).total_memory for gpu in range(ranks.per_node))
    if accelerator == "mps":
        return torch.mps.recommended_max_memory()
    return min(psutil.virtual_memory().total, cgroup_limits()[1]) / ranks.per_node


@dataclass(frozen=True)
class Capacity:
    """What a run asks of its device, and what that has."""

    settings: TrainingSettings
    processes: int
    available: float
    weight_bytes: int
    policy: Policy | None
    """The outline of a large family. Of any other policy, only the size of its weights is known."""
    cameras: int

    @classmethod
    def of(
        cls, settings: TrainingSettings, policy: str | Path | None, ranks: Ranks, cameras: int = 1
    ) -> "Capacity":
        """`cameras` counts those of a new policy."""
        available, size, model = device_memory(settings.trainer, ranks), 0, None
        if name := settings.scratch.family:
            family, entries = family_class(name, settings.scratch.config), settings.scratch.config
            if family.large:
                model = _new_outline(name, json.dumps(entries, default=str))
        else:
            start = describe_policy(policy, settings.cameras)
            config, size, cameras = read_config(start.folder), start.weight_bytes, len(start.cameras)
            family = family_class(start.family, vars(config))
            if family.large and (size > SMALL or settings.trainer.device_memory_gb is not None):
                model = _saved_outline(start.folder, repr(config))
        return cls(settings, ranks.size, available, size, model, cameras)

    def rank(self) -> int:
        """The rank that is set. Otherwise LoRA, if it fits where a full fine-tune does not."""
        if (rank := self.settings.lora.rank) is not None or not self._may_adapt():
            return rank or 0
        # A large batch can be split, and is no reason to train less.
        assert self.policy
        load = replace(self.load(0), gradient_checkpointing=True)
        load = replace(load, batch_size=min(load.batch_size, self.policy.batch_size))
        if load.sharded or self._fits(load) or not self._fits(replace(load, rank=LORA_RANK)):
            return 0
        require_peft()
        return LORA_RANK

    def check(self, rank: int) -> bool:
        """Refuse a run that would not fit. Returns whether it uses gradient checkpointing."""
        load = self.load(rank)
        if self._fits(load):
            return load.gradient_checkpointing
        parts = self.footprint(load)
        ways = [f"\n  {way}" for way in self._ways_to_fit(load)]
        raise InputError(
            f"This training needs {'about' if self.policy else 'over'} {_gb(parts.total)} in each process "
            f"({_gb(parts.weights)} of it for the weights), and the device has {_gb(self.available)}. "
            f"{'Each of these would fit:' if ways else 'It needs a larger device.'}{''.join(ways)}\n"
            f"To try all the same, set trainer.device_memory_gb={parts.total // 1e9 + 1:.0f}."
        )

    def describe(self, rank: int) -> str | None:
        if self.policy is None:
            return None
        load = self.load(rank)
        text = f"Memory: about {_gb(self.footprint(load).total)} of the device's {_gb(self.available)}"
        text += ", with gradient checkpointing." if load.gradient_checkpointing else "."
        if rank and not self._fits(full := self.load(0)):
            text += (
                f" Training in full would need {_gb(self.footprint(full).total)}, so LoRA of rank {rank} "
                "trains. With lora.rank=0, the other ways to fit are listed."
            )
        return text

    def _may_adapt(self) -> bool:
        return self.policy is not None and self.settings.scratch.family in (None, *FROM_BASE_MODEL)

    def load(self, rank: int) -> Load:
        trainer = self.settings.trainer
        load = Load(
            tuple(self.settings.train),
            rank,
            trainer.batch_size or (self.policy.batch_size if self.policy else 1),
            trainer.accumulate_grad_batches,
            choose_precision(trainer),
            bool(trainer.gradient_checkpointing),
            self.processes,
            trainer.strategy == FSDP,
            self.settings.patch.weight is not None,
        )
        needed = trainer.gradient_checkpointing is None and not self._fits(load)
        return replace(load, gradient_checkpointing=True) if needed else load

    def footprint(self, load: Load) -> Footprint:
        if self.policy is None:
            return Footprint(self.weight_bytes / (load.processes if load.sharded else 1))
        return footprint(self.policy, self.cameras, load)

    def _fits(self, load: Load) -> bool:
        return (self.policy is None and self.weight_bytes <= SMALL) or (
            self.footprint(load).total <= self.available
        )

    def _ways_to_fit(self, load: Load) -> Iterator[str]:
        """Those that change the least come first. Each keeps the number of samples in a step."""
        if self.policy is None:
            return
        lighter: list[dict[str, Any]] = [{}]
        if self._may_adapt() and not 0 < load.rank <= LORA_RANK:
            lighter.append({"rank": LORA_RANK})
        if "expert" in load.train and len(load.train) > 1 and not self.settings.delayed.freshness:
            lighter.append({"train": ["expert"]})
        for changes in lighter:
            if found := self._splitting(load, changes):
                yield found
        for count in (count for count in (2, 4, 8, 16) if count >= load.processes):
            found = self._splitting(replace(load, processes=count, sharded=True), {})
            if load.precision != "16-mixed" and found is not None:
                yield (
                    f"trainer.strategy=fsdp {found}".strip()
                    + f" on {count} such devices, each with its own batch"
                )
                return

    def _splitting(self, load: Load, changes: dict[str, Any]) -> str | None:
        """The settings with which `changes` fit: if need be in smaller passes, and then also in bf16."""
        if self.settings.trainer.gradient_checkpointing is False:
            changes = changes | {"gradient_checkpointing": True}
        sizes = [size for size in range(load.batch_size, 0, -1) if load.batch_size % size == 0]
        for precision in dict.fromkeys((load.precision, "bf16-mixed")):
            for size in sizes:
                passes = load.accumulate_grad_batches * load.batch_size // size
                more = {"precision": precision, "batch_size": size, "accumulate_grad_batches": passes}
                tried: dict[str, Any] = changes | {
                    name: more[name] for name in more if more[name] != getattr(load, name)
                }
                if self._fits(replace(load, **tried)):
                    return " ".join(_setting(name, value) for name, value in tried.items())
        return None


@lru_cache(maxsize=1)
def _saved_outline(folder: Path, version: str) -> Policy:
    """`version` only keys the cache."""
    config = read_config(folder)
    return outline(family_class(config.type, vars(config)), config)


@lru_cache(maxsize=1)
def _new_outline(name: str, entries: str) -> Policy:
    """The sizes of these families' layers do not depend on their features."""
    config = new_config(name, json.loads(entries))
    config.input_features = {f"{OBS_IMAGES}.any": PolicyFeature(FeatureType.VISUAL, (3, 256, 256))}
    return outline(family_class(name), config)


def _setting(name: str, value: Any) -> str:
    """As on the command line."""
    text = f"{_NAMES.get(name, f'trainer.{name}')}={json.dumps(value).replace('"', '')}"
    return f"'{text}'" if isinstance(value, list) else text


def _gb(size: float) -> str:
    return f"{size / 1e9:.1f} GB"
