"""One policy at a time and its simulators, on which jobs run."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vla_robust.control import Calibration, Calibrator, Controller
from vla_robust.control.assembly import Assembly, load_for_run
from vla_robust.control.calibration import needed_statistics
from vla_robust.control.controller import check_executed_steps
from vla_robust.control.hooks import check_methods
from vla_robust.envs.base import EnvConfig, EnvSpec
from vla_robust.envs.graphics import render_gpu
from vla_robust.evaluation.episodes.adversary import find_patch
from vla_robust.evaluation.episodes.nominal import calibrate_in
from vla_robust.evaluation.episodes.scheduler import Scheduler
from vla_robust.evaluation.episodes.seat import Seat
from vla_robust.evaluation.episodes.simulators import RemoteSimulator, Simulator
from vla_robust.evaluation.episodes.step_cache import StepCache
from vla_robust.evaluation.plan import Job
from vla_robust.evaluation.settings import CalibrationSettings, EvaluationSettings
from vla_robust.policies import Policy, PolicyInfo
from vla_robust.policies.compiling import INDUCTOR
from vla_robust.records.row import Row


@dataclass
class EpisodeRunner:
    """It starts and loads things on first use, so a fresh one can be sent to another process."""

    env: EnvConfig
    settings: EvaluationSettings
    executed_steps: int
    device: str
    threads: int = 1
    batch: int = 1
    simulators: int = 0
    """Processes to simulate in. With none, it simulates in this one."""
    tick: Callable[[], None] = lambda: None
    loading: Callable[[], None] = lambda: None
    """Called before an episode starts, which may take much longer than a step."""
    _simulators: list[Simulator] = field(default_factory=list, init=False)
    _loaded: tuple[PolicyInfo, Assembly] | None = None

    def adopt(self, info: PolicyInfo, policy: Policy) -> None:
        """Run the jobs of `info` on a policy that is in memory already."""
        self._loaded = info, Assembly(policy, self.settings.precision)

    def inspect(self, policies: Sequence[PolicyInfo]) -> str:
        """Meet every error of loading and rendering before the run does. Returns the renderer's name."""
        self._start_processes()  # They get ready while the policy loads.
        for info in reversed(policies):
            self._load(info)
            self.tick()
        env = self._started()
        env.reset(env.spec.tasks[0].name, 0, 0)
        return env.simulator.result(env.simulator.ask(StepCache.renderer))

    def check(self, job: Job) -> None:
        """Refuse methods that do not fit the loaded policy, or its weak policy."""
        assembly = self._load(job.policy)
        check_executed_steps(self.executed_steps, assembly.policy.chunk_size)
        check_methods(job.stack, assembly.policy, self.executed_steps)
        if job.weak_policy:
            assembly.weak_policy(job.weak_policy)

    def calibrate(self, job: Job) -> Calibration:
        """For an evaluation that was given none: what the command `calibrate` makes by default."""
        assembly, kinds, default = self._load(job.policy), needed_statistics(job.stack), CalibrationSettings()
        calibrator = Calibrator(
            assembly.policy, self.executed_steps, kinds, assembly.autocast, alive=self.tick
        )
        return calibrate_in(self._started(), calibrator, default.episodes, default.seed, self.tick)

    def prepare(self, job: Job) -> dict[str, Any] | None:
        """Make the job's calibration if its file is missing, and describe it. Refuse what does not fit."""
        self.check(job)
        if isinstance(job.calibration, Path) and not job.calibration.exists():
            self.calibrate(job).save(job.calibration)
        env = self._started()
        if not (calibration := self._controller(env.spec, job).calibration):
            return None
        calibration.check_fps(env.spec.fps)
        frames = env.reset(env.spec.tasks[0].name, 0, 0).frames
        calibration.check_frames({name: frame.shape for name, frame in frames.items()})
        return calibration.describe()

    def optimise_patch(self, job: Job) -> np.ndarray:
        env = self._started()
        return find_patch(env, self._controller(env.spec, replace(job, stack=())), job.fault, self.tick)

    def run(self, bundles: Iterable[Sequence[Job]], most: float = math.inf) -> Iterator[tuple[Job, Row]]:
        """As `Scheduler.run`, for any number of policies."""
        for info, alike in groupby(bundles, lambda bundle: bundle[0].policy):
            self.loading()
            control = partial(self._controller, self._started().spec)
            self.loading()
            batch = self.batch if "batching" in self._load(info).policy.capabilities else 1
            yield from Scheduler(
                self._simulators, control, self.settings, batch, self.env.coexists, most, self.tick
            ).run(alike)

    @property
    def processes(self) -> list[int]:
        """The ids of its simulators'."""
        return [each.child.pid for each in self._simulators if isinstance(each, RemoteSimulator)]

    def configure_torch(self) -> ExitStack:
        """Set its threads and TF32 for this process, and return what undoes that. LeRobot uses TF32 too."""
        undo = ExitStack()
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(self.threads)
        if torch.device(self.device).type == "cuda":
            for backend in (torch.backends.cuda.matmul, torch.backends.cudnn):
                undo.callback(setattr, backend, "allow_tf32", backend.allow_tf32)
                backend.allow_tf32 = self.settings.precision != "fp32"  # type: ignore[union-attr]
        return undo

    def close(self) -> None:
        with ExitStack() as undo:
            while self._simulators:
                undo.callback(self._simulators.pop().close)

    def _start_processes(self) -> None:
        while len(self._simulators) < self.simulators:
            gpu, timeout = render_gpu(self.device), self.settings.timeout
            self._simulators.append(RemoteSimulator(self.env.build, gpu, timeout, self.tick))

    def _started(self) -> Seat:
        """On the first simulator. Any that has failed is replaced."""
        for failed in [each for each in self._simulators if each.failure]:
            self._simulators.remove(failed)
            failed.close()
        self._start_processes()
        if not self._simulators:
            self._simulators.append(Simulator(self.env.build, render_gpu(self.device)))
        return Seat(self._simulators[0])

    def _controller(self, spec: EnvSpec, job: Job) -> Controller:
        self.loading()
        return self._load(job.policy).build(
            Controller,
            self.executed_steps,
            job.stack,
            job.calibration if needed_statistics(job.stack) else None,
            job.weak_policy if any(method.needs_weak_policy() for method in job.stack) else None,
            actuation=spec.actuation,
        )

    def _load(self, info: PolicyInfo) -> Assembly:
        if self._loaded is None or self._loaded[0] != info:
            self._loaded = None  # Two large policies may not fit in memory.
            policy = load_for_run(info, self.device, self.settings.precision)
            policy.compiler = INDUCTOR if self.settings.compile else None
            self._loaded = info, Assembly(policy, self.settings.precision)
        return self._loaded[1]
