"""Puts a Controller together from stored parts, in the same way for a worker, a Trainer and an export."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from vla_robust.control.calibration import Calibration
from vla_robust.control.hooks import Method
from vla_robust.control.weak import check_weak_policy
from vla_robust.policies import Policy, PolicyInfo, load_policy
from vla_robust.policies.adapters.remote.info import ServerInfo


def load_for_run(source: PolicyInfo | Path, device: str | torch.device, precision: str) -> Policy:
    if isinstance(source, ServerInfo):
        from vla_robust.policies.adapters.remote.policy import RemotePolicy  # It needs an extra.

        return RemotePolicy(source).to(device).eval()
    folder, cameras = (source, None) if isinstance(source, Path) else (source.folder, source.contract.slots)
    policy = load_policy(folder, device=device, cameras=cameras)
    return policy.float() if precision == "fp32" else policy


@dataclass
class Assembly:
    """A policy and its precision. Calibrations and weak policies are opened once, on the policy's device."""

    policy: Policy
    precision: str
    _calibrations: dict[Path, Calibration] = field(default_factory=dict)
    _weak_policies: dict[Path, Policy] = field(default_factory=dict)

    @property
    def autocast(self) -> bool:
        return self.precision == "bf16"

    def build[C](
        self,
        kind: Callable[..., C],
        executed_steps: int,
        methods: Sequence[Method],
        calibration: Calibration | Path | None,
        weak_policy: PolicyInfo | Path | None,
        **options: Any,
    ) -> C:
        """`kind` is `Controller` or `SafeController`, and `options` are its other arguments."""
        return kind(
            self.policy,
            executed_steps,
            methods,
            autocast=self.autocast,
            calibration=self.calibration(calibration) if isinstance(calibration, Path) else calibration,
            weak_policy=self.weak_policy(weak_policy) if weak_policy else None,
            **options,
        )

    def calibration(self, path: Path) -> Calibration:
        if path not in self._calibrations:
            self._calibrations[path] = Calibration.open(path, self.policy)
        return self._calibrations[path]

    def weak_policy(self, source: PolicyInfo | Path) -> Policy:
        folder = source if isinstance(source, Path) else source.folder
        if folder not in self._weak_policies:
            weak = load_for_run(source, self.policy.device, self.precision)
            check_weak_policy(weak, self.policy)
            weak.compiler = self.policy.compiler
            self._weak_policies[folder] = weak
        return self._weak_policies[folder]
