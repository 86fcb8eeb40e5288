"""Measures an episode as it runs, and makes its row."""

import math
import time
from collections.abc import Mapping, Sequence

import numpy as np

from vla_robust.control import Controller
from vla_robust.core.observation import Frames, Observation
from vla_robust.envs.base import Env
from vla_robust.evaluation.plan import Job
from vla_robust.evaluation.settings import EvaluationSettings
from vla_robust.metrics.aggregates import PhysicalIndicators, SuccessRate, TaskProgress
from vla_robust.metrics.indicators import measure, motion
from vla_robust.records.row import GRIPPER_DEAD_BAND, Row
from vla_robust.reporting.clips import write_clip


class Recorder:
    def __init__(self, env: Env, job: Job, settings: EvaluationSettings) -> None:
        self._env, self._job, self._settings = env, job, settings
        self._started = time.perf_counter()
        self._success, self._progress = SuccessRate(), TaskProgress()
        self._physical = PhysicalIndicators(settings.thresholds)
        self._grips: list[float] = []
        self._gaps: list[float | None] = []
        self._traces: list[Mapping[str, float]] = []
        self._shown: list[Frames] = []

    def add_replan(self, controller: Controller, query: Observation) -> None:
        self._gaps.append(controller.replan.gap if controller.replan else None)
        self._traces.append(controller.trace)
        if self._job.clip:
            self._shown.append(query.frames)

    def add_step(self, action: np.ndarray) -> None:
        """Call it after the environment has taken `action`."""
        env, spec = self._env, self._env.spec
        self._grips.append(action[-1])
        self._success.step(env.success)
        self._progress.step(env.progress)
        if env.probe:
            self._physical.step(env.probe.read(), action[list(spec.translation)], action[list(spec.rotation)])

    def finish(self, onset: int | None, instruction: str, executed_steps: int) -> Row:
        """The row's "traces" map each name that a replan traced to a list with an entry for every replan."""
        job, probe, thresholds = self._job, self._env.probe, self._settings.thresholds
        grips, success = np.array(self._grips), bool(self._success.end_episode())
        switches = np.count_nonzero(np.diff(grips[abs(grips) > GRIPPER_DEAD_BAND] > 0))
        began = None if job.fault.schedule is None else onset is not None and onset < len(grips)
        start, stop = onset or 0, (onset or 0) + thresholds.window
        constants = probe.constants if probe else {}
        trace = self._physical.trace(constants)
        if job.clip:
            write_clip(job.clip, self._shown, self._env.spec.fps / executed_steps)
        return {
            "policy": job.labels[0],
            "method": job.labels[1],
            "fault": job.labels[2],
            "task": job.episode.task.name,
            "episode": job.episode.initial_state,
            "seed": self._settings.seed,
            "success": success,
            "progress": self._progress.end_episode(),
            "steps": len(grips),
            "onset": onset,
            "fault_began": began,
            "schedule_key": f"onset {onset}" if job.fault.needs_reference else "own",
            "instruction": instruction,
            "state_hash": probe.state_hash if probe else None,
            "gripper_switches": int(switches) if self._env.spec.gripper else None,
            "indicators": {
                "episode": self._physical.end_episode(success, constants),
                "window": None if began is False else measure(trace, thresholds, start, stop),
            },
            "motion": {
                "episode": motion(trace),
                "window": None if began is False else motion(trace, start, stop),
            },
            "window_steps": 0 if began is False else min(stop, len(grips)) - start,
            "gaps": [None if gap is None else round(gap, 4) for gap in self._gaps],
            "clip": f"{job.clip.parent.name}/{job.clip.name}" if job.clip else None,
            "seconds": round(time.perf_counter() - self._started, 3),
            "traces": traces_by_name(self._traces),
        }


def traces_by_name(traces: Sequence[Mapping[str, float]]) -> dict[str, list[float | None]]:
    def stored(value: float | None) -> float | None:
        return float(f"{float(value):.5g}") if value is not None and math.isfinite(value) else None

    names = dict.fromkeys(name for trace in traces for name in trace)
    return {name: [stored(trace.get(name)) for trace in traces] for name in names}
