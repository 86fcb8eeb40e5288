"""SALT's gate: it opens when a fixed camera's tokens change more than they did in nominal episodes.

The equations are those of the paper's Appendix B.4. The paper has one scene camera. Ours: each camera has a
gate of its own, and any of those that are watched opens it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vla_robust.control import Controller, Replan, Statistic
from vla_robust.control.replan import encode
from vla_robust.core.observation import SCENE
from vla_robust.core.rig import Rig, camera_kinds, select_cameras
from vla_robust.errors import InputError
from vla_robust.metrics.statistics import wilson

CAP = 10
MARGIN = 0.9
LEAST_SCALE = 1e-5
"""Ours. The paper's floor is a share of the median scale, which is zero if most of a view never changes."""
FEWEST_EPISODES = 3
MOST_FOLDS = 20


class Gate(NamedTuple):
    centre: Tensor
    scale: Tensor
    threshold: Tensor


class Nominal(NamedTuple):
    task: str
    changes: Tensor
    """Replans × tokens."""


def token_changes(
    controller: Controller, replan: Replan, cameras: Collection[str]
) -> dict[str, Tensor] | None:
    """d: 1 − the cosine between each token and the same token at the replan before."""
    if replan.previous is None:
        return None
    earlier = replan.previous.encoding
    if any(method.changes_encoder for method in controller.methods):  # Its steps are no change of the scene.
        earlier = encode(replan.policy, replan.previous.observation, replan.previous.override)
    now, before = replan.encoding.interface_tokens, earlier.interface_tokens
    return {
        name: 1 - torch.cosine_similarity(now[name][0].float(), before[name][0].float(), dim=-1)
        for name in cameras
    }


def score(changes: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    return ((changes - centre) / scale).clamp(0, CAP).mean(dim=-1)


def joint_score(changes: Mapping[str, Tensor], gates: Mapping[str, Gate]) -> Tensor:
    """A score and the highest threshold, which the score exceeds just if some camera's exceeds its own."""
    limit = torch.stack([gate.threshold for gate in gates.values()]).max()
    scores = [
        score(changes[name], centre, scale) + (limit - own) for name, (centre, scale, own) in gates.items()
    ]
    return torch.stack([torch.stack(scores).max(), limit])


def fit_gate(episodes: Sequence[Nominal]) -> Gate:
    """Leave out each task in turn. Ours: with one task, leave out episodes."""
    peaks, tasks = [], [episode.task for episode in episodes]
    for kept, held_out in _folds(episodes, tasks if len(set(tasks)) > 1 else None):
        centre, scale = _centre_and_scale(kept)
        peaks += [score(episode.changes, centre, scale).max() for episode in held_out]
    return Gate(*_centre_and_scale(episodes), MARGIN * torch.stack(peaks).max())


def false_alarms(*cameras: Sequence[Nominal]) -> int:
    """How many episodes open some camera's gate, when all of it is fitted without them.

    Their task's other episodes stay in. A fit on fewer tasks has higher held-out scores and threshold.
    """

    def opened(episodes: Sequence[Nominal]) -> Iterator[bool]:
        for kept, held_out in _folds(episodes):
            centre, scale, threshold = fit_gate(kept)
            yield from (bool(score(each.changes, centre, scale).max() > threshold) for each in held_out)

    return sum(map(any, zip(*map(opened, cameras), strict=True)))


def gate_cameras(rig: Rig, wanted: Sequence[str] | None = None) -> list[str]:
    """Unless some are `wanted`, the fixed cameras. A rig with none has to do with its moving ones."""
    if wanted is not None:
        return select_cameras(wanted, rig, setting="camera for the gate")
    return [name for name, kind in camera_kinds(rig).items() if kind == SCENE] or list(rig)


def read_gates(tensors: Mapping[str, Tensor], rig: Rig, wanted: Sequence[str] | None) -> dict[str, Gate]:
    """The gates to watch. By default, a calibration that knows only some fixed cameras is used for those."""
    cameras = gate_cameras(rig, wanted)
    known = [name for name in cameras if _key(name, "threshold") in tensors]
    if not known or (wanted is not None and known != cameras):
        raise InputError(
            f"The calibration has no gate for {', '.join(name for name in cameras if name not in known)}. "
            "Run `python -m vla_robust.calibrate` again, into a new folder."
        )
    return {name: Gate(*(tensors[_key(name, field)] for field in Gate._fields)) for name in known}


class GateStatistic(Statistic):
    """A gate for every camera. The figures are of those that are watched by default."""

    name = "gate"

    def __init__(self) -> None:
        self._episodes: list[tuple[str, list[dict[str, Tensor]]]] = []
        self._rig: Rig = ()

    def on_replan(self, controller: Controller, replan: Replan) -> None:
        self._rig = controller.policy.inputs
        if replan.index == 1:
            self._episodes.append((replan.observation.instruction, []))
        if (changes := token_changes(controller, replan, self._rig)) is not None:
            self._episodes[-1][1].append(changes)

    def result(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        if (count := len(self._episodes)) < FEWEST_EPISODES:
            raise InputError(
                f"The gate needs {FEWEST_EPISODES} or more episodes of at least two replans, and got "
                f"{count}. Calibrate on more or longer episodes."
            )
        episodes = {
            name: [Nominal(task, torch.stack([each[name] for each in seen])) for task, seen in self._episodes]
            for name in self._rig
        }
        gates, watched = {name: fit_gate(episodes[name]) for name in episodes}, gate_cameras(self._rig)
        tensors = {
            _key(name, field): value for name in gates for field, value in gates[name]._asdict().items()
        }
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise InputError("The policy's visual tokens are not finite. Check its weights and precision.")
        alarms = false_alarms(*(episodes[name] for name in watched))
        return tensors, {
            "threshold": max(float(gates[name].threshold) for name in watched),
            "episodes": count,
            "false_alarms": alarms,
            "false_alarm_rate": alarms / count,
            "false_alarm_interval": list(wilson(alarms, count)),
        }


def _key(camera: str, field: str) -> str:
    return field if camera == SCENE else f"{camera}.{field}"


def _centre_and_scale(episodes: Sequence[Nominal]) -> tuple[Tensor, Tensor]:
    changes = torch.cat([episode.changes for episode in episodes])
    centre = changes.quantile(0.5, dim=0)
    scale = 1.4826 * (changes - centre).abs().quantile(0.5, dim=0)
    return centre, scale.maximum(scale.quantile(0.5) / 4).clamp(min=LEAST_SCALE)


def _folds(
    episodes: Sequence[Nominal], groups: Sequence[object] | None = None
) -> Iterator[tuple[list[Nominal], list[Nominal]]]:
    """Leave out each group in turn: by default each episode, or each twentieth of them."""
    groups = groups or [number % MOST_FOLDS for number in range(len(episodes))]
    for left_out in dict.fromkeys(groups):
        yield (
            [episode for episode, group in zip(episodes, groups, strict=True) if group != left_out],
            [episode for episode, group in zip(episodes, groups, strict=True) if group == left_out],
        )
