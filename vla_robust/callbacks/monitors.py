"""Monitors that raise an alarm when consecutive chunks disagree. They change no action."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from typing import Any, ClassVar

import torch
from torch import Tensor

from vla_robust.callbacks.aggregators import AGGREGATORS, DECAY
from vla_robust.callbacks.consistency import conformal_threshold, relative_gap, squared_gap, squared_mmd
from vla_robust.callbacks.ensembling import Overlap, TemporalEnsemble
from vla_robust.control import Controller, Method, Replan, Statistic
from vla_robust.control.hooks import check_leftover
from vla_robust.control.replan import state_batch
from vla_robust.core.numbers import real_number
from vla_robust.errors import InputError
from vla_robust.policies import Policy, PolicyInfo

SAMPLES = 32
"""STAC's chunks at each replan. Its authors draw 256 on PushT."""
SMOOTHING = 0.9
FEWEST_EPISODES = 3
PLAIN = "plain"
"""The variant of a score for a stack with no ensemble."""


class Scores(Statistic, ABC):
    """A monitor's score at each replan. In a calibration it also keeps those of the successful episodes."""

    def __init__(self) -> None:
        self._episodes: list[dict[str, list[float]]] = []

    @abstractmethod
    def score(self, controller: Controller, replan: Replan) -> dict[str, float]:
        """By variant. Call it at every replan; one with no leftover has no score."""

    def on_episode_start(self, controller: Controller) -> None:
        self._current: dict[str, list[float]] = defaultdict(list)
        self._running = 0.0

    def on_plan(self, controller: Controller, replan: Replan) -> None:
        for variant, score in self.score(controller, replan).items():
            self._current[variant].append(score)

    def on_outcome(self, success: bool) -> None:
        if success and self._current:
            self._episodes.append(self._current)

    def result(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        if len(self._episodes) < FEWEST_EPISODES:
            raise InputError(
                f"The monitor {self.name} needs {FEWEST_EPISODES} or more successful episodes of at least "
                f"two replans, and got {len(self._episodes)}. Calibrate on more episodes, or on a dataset."
            )
        tensors = {}
        for variant in self._episodes[0]:
            episodes = [torch.tensor(episode[variant], dtype=torch.float64) for episode in self._episodes]
            tensors[f"{variant}.all"] = torch.cat(episodes)
            tensors[f"{variant}.peaks"] = torch.stack([scores.max() for scores in episodes])
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise InputError("The policy's chunks are not finite. Check its weights and precision.")
        peak = float(tensors[f"{PLAIN}.peaks"].max())
        return tensors, {"successful_episodes": len(self._episodes), "highest_score": peak}


class STACScores(Scores):
    name = "stac"

    def score(self, controller: Controller, replan: Replan) -> dict[str, float]:
        policy = replan.policy
        noise = policy.draw_noise(SAMPLES, controller.rng("stac", replan.index))
        chunks, scores = policy.sample(replan.encoding, noise).float(), {}
        if replan.leftover is not None:
            old = _leftover(controller, replan, self._chunks)
            self._running += float(squared_mmd(old, chunks[:, : old.shape[1]]))
            scores[PLAIN] = self._running
        self._chunks: Tensor = chunks
        return scores


class TIDEScores(Scores):
    """The old side is the ensembled plan, if there is one. So each aggregator has scores of its own."""

    name = "tide"

    def on_episode_start(self, controller: Controller) -> None:
        super().on_episode_start(controller)
        self._overlap = Overlap()

    def score(self, controller: Controller, replan: Replan) -> dict[str, float]:
        scores = {}
        if replan.leftover is not None:
            rests = _leftover(controller, replan, torch.stack(list(self._plans.values())))
            for variant, old in zip(self._plans, rests, strict=True):
                scores[variant] = float(squared_gap(old, replan.chunk[: len(old)]))
        overlap = self._overlap.add(replan, controller.executed_steps)
        self._plans: dict[str, Tensor] = {PLAIN: replan.chunk}
        self._plans |= {name: aggregate(*overlap) for name, aggregate in AGGREGATORS.items()}
        return scores


class ACCScores(Scores):
    name = "acc"

    def score(self, controller: Controller, replan: Replan) -> dict[str, float]:
        if replan.leftover is None:
            return {}
        gap = float(relative_gap(replan.leftover, replan.chunk[: len(replan.leftover)]))
        self._running = SMOOTHING * self._running + (1 - SMOOTHING) * gap
        return {PLAIN: self._running}


class Monitor(Method, ABC):
    """Traces `<name>_score`, `<name>_threshold` and `<name>_alarm`. A score that is not finite is an alarm.

    Args:
        level: the share of nominal scores that may pass the threshold. None means its authors'.
    """

    scores: ClassVar[type[Scores]]
    default_level: ClassVar[float] = 0.05

    def __init__(self, *, level: float | None = None) -> None:
        self.level = self.default_level if level is None else real_number("level", level, 0, 1)

    @abstractmethod
    def threshold(self, every: Tensor, peaks: Tensor) -> float:
        """From the scores of all replans of the successful nominal episodes, and each episode's highest."""

    def variant(self, controller: Controller) -> str:
        return PLAIN

    def needs_statistics(self) -> tuple[type[Statistic], ...]:
        return (self.scores,)

    def check_policy(self, policy: Policy | PolicyInfo, executed_steps: int) -> None:
        check_leftover(self, policy, executed_steps)

    def on_episode_start(self, controller: Controller) -> None:
        assert controller.calibration
        nominal, self._variant = controller.calibration[self.scores], self.variant(controller)
        self._threshold = self.threshold(nominal[f"{self._variant}.all"], nominal[f"{self._variant}.peaks"])
        self._scores = self.scores()
        self._scores.on_episode_start(controller)

    def on_plan(self, controller: Controller, replan: Replan) -> None:
        name, score = self.scores.name, self._scores.score(controller, replan).get(self._variant)
        replan.trace[f"{name}_alarm"] = score is not None and (score > self._threshold or math.isnan(score))
        if score is not None:
            replan.trace |= {f"{name}_score": score, f"{name}_threshold": self._threshold}

    def on_episode_end(self, controller: Controller) -> None:
        vars(self).pop("_scores", None)


class STAC(Monitor):
    """Sentinel's (Agia et al., CoRL 2024): the MMD between consecutive batches of chunks, summed so far."""

    scores = STACScores
    interleaves = True

    def needs_capabilities(self) -> tuple[str, ...]:
        return ("noise",)

    def threshold(self, every: Tensor, peaks: Tensor) -> float:
        return float(peaks.quantile(1 - self.level))


class TIDE(Monitor):
    """Rewind-IL's (arXiv 2604.16683): the mean squared difference from the last plan."""

    scores = TIDEScores
    interleaves = True
    default_level = 0.001

    def variant(self, controller: Controller) -> str:
        for method in controller.methods:
            if isinstance(method, TemporalEnsemble):
                if method.decay != DECAY:
                    raise InputError(
                        f"TIDE is calibrated for an ensemble with decay={DECAY}, and this one has "
                        f"decay={method.decay}. Use that default, or the monitor `acc`."
                    )
                return method.aggregator
        return PLAIN

    def threshold(self, every: Tensor, peaks: Tensor) -> float:
        return conformal_threshold(every, self.level)


class ACC(Monitor):
    """VLA-FAIL's (arXiv 2606.21386): the smoothed difference in position, relative to the chunk's range."""

    scores = ACCScores
    interleaves = True

    def threshold(self, every: Tensor, peaks: Tensor) -> float:
        return conformal_threshold(peaks, self.level)


def _leftover(controller: Controller, replan: Replan, chunks: Tensor) -> Tensor:
    """Of a batch of chunks from the replan before."""
    assert replan.previous
    then, now = state_batch(replan.previous.observation), state_batch(replan.observation)
    return replan.policy.leftover(chunks, controller.executed_steps, then, now)
