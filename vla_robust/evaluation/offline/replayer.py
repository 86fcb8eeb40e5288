"""Replays recorded episodes through one loaded policy."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from copy import deepcopy
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import cast

import numpy as np
import torch

from vla_robust.actuation import Actuation
from vla_robust.callbacks.stacks import Stack
from vla_robust.control import Calibration, Calibrator, Controller, Statistic
from vla_robust.control.assembly import Assembly
from vla_robust.control.calibration import needed_statistics
from vla_robust.control.controller import check_executed_steps
from vla_robust.control.hooks import check_methods
from vla_robust.control.replan import batched_inputs
from vla_robust.core.progress import ProgressBar
from vla_robust.data.replay import Reel, replay, steps_read
from vla_robust.evaluation.offline.calibration import calibrate_on, patch_on
from vla_robust.evaluation.offline.moments import Moments
from vla_robust.evaluation.offline.plan import ReplayPlan
from vla_robust.evaluation.offline.rows import Yardstick
from vla_robust.evaluation.offline.selection import measured_steps, replan_steps, spread_steps, task_of
from vla_robust.evaluation.offline.takes import Take, play, run_together, shares_policy, steps_needed
from vla_robust.evaluation.settings import CalibrationSettings
from vla_robust.faults import CLEAN, Fault, FaultRun, make_faults
from vla_robust.records.row import OfflineRow

Cell = tuple[str, str]
"""The labels of a method and a fault."""
QUICK = 0.25
"""In seconds. A policy that takes longer for one observation is not timed again on a whole batch."""


class Replayer:
    """Call `use_calibration` and `use_patches` if the methods and faults need them, and then `rows`."""

    def __init__(self, plan: ReplayPlan, label: str, assembly: Assembly) -> None:
        self._plan, self._label, self._assembly, self._policy = plan, label, assembly, assembly.policy
        check_executed_steps(plan.executed_steps, self._policy.chunk_size)
        check_methods(plan.methods, self._policy, plan.executed_steps)
        self._cameras, self._calibration = plan.cameras[label], cast(Calibration | None, None)
        self._faults = {fault.label: fault for fault in plan.faults_for(label)}
        self._batch = plan.batch if "batching" in self._policy.capabilities else 1
        # Each alone, and then all: a policy may be able to do without any one of them.
        groups = [[name] for name in self._cameras] + [[*self._cameras]] * (len(self._cameras) > 1)
        entries = [{"fault": "blackout", "cameras": own, "label": f"black {own}"} for own in groups]
        self._dark = make_faults(entries, rig=[*self._cameras])

    @property
    def cells(self) -> list[Cell]:
        return [*product(self._plan.stacks, self._faults)]

    def calibrate(self, kinds: Sequence[type[Statistic]]) -> Calibration:
        """As the command `calibrate` does by default, but only on episodes that are not evaluated."""
        plan, default = self._plan, CalibrationSettings()
        calibrator = Calibrator(self._policy, plan.executed_steps, kinds, self._assembly.autocast)
        with ProgressBar("Calibrating", None, "replan") as bar:
            return calibrate_on(
                plan.dataset,
                self._cameras,
                calibrator,
                default.episodes,
                default.seed,
                bar.advance,
                plan.spare,
            )

    def use_calibration(self, calibration: Calibration | Path) -> Calibration:
        made = self._assembly.calibration(calibration) if isinstance(calibration, Path) else calibration
        made.check(self._policy, self._plan.executed_steps, self._plan.methods)
        made.check_fps(self._plan.dataset.fps)
        made.check_frames({name: self._plan.dataset.frame_shape(key) for name, key in self._cameras.items()})
        self._calibration = made
        return made

    def optimise_patch(self, fault: Fault) -> np.ndarray:
        return patch_on(self._plan.dataset, self._cameras, self._controller(()), fault, self._plan.spare)

    def use_patches(self, patch: Callable[[Fault], np.ndarray]) -> None:
        for label, fault in self._faults.items():
            if fault.blank_patches:
                self._faults[label] = fault.with_patch(patch(fault))

    def rows(
        self,
        number: int,
        cells: Sequence[Cell],
        moments: Moments | None = None,
        tick: Callable[[], None] = lambda: None,
    ) -> Iterator[OfflineRow]:
        """A row depends on its own method and fault alone, and not on the `cells` beside it."""
        plan, episode = self._plan, self._plan.dataset.episode(number)
        key, (replans, spread) = self._key(number), self._steps(number)
        takes: dict[Cell, Take] = {}
        plays: list[tuple[Fault, list[Take]]] = []
        together: dict[int, list[Take]] = {}

        def add(fault: Fault, stack: Stack, measured: Collection[int], *stream: str) -> Take:
            shares = shares_policy(self._policy, stack, fault)
            # A method holds the state of one episode, so each of those that run together is a copy.
            take = Take(
                self._controller(deepcopy(stack) if shares else stack), key + stream, measured, replans
            )
            if not (company := together.setdefault(id(fault if shares else take), [])):
                plays.append((fault, company))
            company.append(take)
            return take

        for method, label in cells:
            takes[method, label] = add(
                self._faults[label], plan.stacks[method], self._measured(label, number)
            )
        every = sorted({*spread, *(step for take in takes.values() for step in take.measured)})
        clean = add(Fault(CLEAN), (), every)
        again = add(Fault(CLEAN), (), spread, "again") if self._policy.stochastic else None
        blacked = (add(fault, (), spread) for fault in self._dark)
        dark, all_dark = {name: next(blacked) for name in plan.camera_names(self._label)}, next(blacked, None)
        with Reel(episode, self._cameras) as reel:
            history = self._policy.history
            reel.load(
                s for fault, own in plays for take in own for s in steps_read(fault, take.watched, history)
            )
            self._run(reel, plays, tick)
            yardstick = Yardstick(episode, plan.scale, spread, clean, again, dark, all_dark)
            for (method, label), take in takes.items():
                fault, course = self._faults[label], self._start(self._faults[label], number)
                row = {
                    "policy": self._label,
                    "method": method,
                    "fault": label,
                    "task": key[1],
                    "episode": number,
                }
                row |= {
                    "seed": plan.settings.seed,
                    "steps": len(episode),
                    "onset": course.onset,
                    "fault_began": bool(take.measured) if fault.schedule else None,
                    "schedule_key": f"onset {course.onset}" if fault.needs_reference else "own",
                    "state_hash": episode.digest,
                    **yardstick.measure(take, self._measured(label, number), course.onset),
                }
                if moments:
                    moments.offer(cast(OfflineRow, row), reel, course, take, yardstick, self._cameras)
                yield cast(OfflineRow, row)

    def estimate(self, work: Sequence[tuple[int, Sequence[Cell]]]) -> tuple[int, float]:
        """The most calls of the policy that these episodes' cells take, and about how many seconds."""
        calls, shown = 0, dict.fromkeys(self._faults, 0)
        for number, cells in work:
            replans, spread = self._steps(number)
            own = 1 + self._policy.stochastic + len(self._dark)
            calls += own * len(steps_needed(self._policy, (), spread, replans)[1])
            faulty: dict[str, set[int]] = defaultdict(set)
            for method, label in cells:
                measured, stack = self._measured(label, number), self._plan.stacks[method]
                watched, asked = steps_needed(self._policy, stack, measured, replans)
                repeats = not stack and self._faults[label].effects in [(), *(f.effects for f in self._dark)]
                onset = self._start(self._faults[label], number).onset or 0
                shares = shares_policy(self._policy, stack, self._faults[label])
                # Up to the onset, the unchanged policy's chunks are the clean ones.
                calls += sum(not shares or (not repeats and (step >= onset or bool(stack))) for step in asked)
                faulty[label].update(step for step in watched if step >= onset)
            for label, steps in faulty.items():
                shown[label] += len(steps) * self._policy.history
        number = work[0][0]
        with Reel(self._plan.dataset.episode(number), self._cameras) as reel:
            seconds, last = calls * self._seconds_per_call(reel), self._steps(number)[0][-1]
            reel.load(step for fault in self._faults.values() for step in steps_read(fault, [last]))
            for label, count in shown.items():
                if self._faults[label].blank_patches:
                    continue
                started = time.perf_counter()
                next(replay(reel, self._start(self._faults[label], number), [last]))
                seconds += count * (time.perf_counter() - started)
        return calls, seconds

    def _seconds_per_call(self, reel: Reel) -> float:
        policy, seconds = self._policy, math.inf
        seen = next(replay(reel, self._start(Fault(CLEAN), reel.episode.number), [0], policy.history))
        # The first call on a GPU also starts it up.
        counts = [1] * (1 + (policy.device.type != "cpu")) + [self._batch]
        for call, count in enumerate(counts, start=1):
            if call == len(counts) and seconds > QUICK:
                break
            with self._controller(()) as controller:
                controller.reset("estimate")
                with controller.computing():
                    started, noise = time.perf_counter(), policy.draw_noise(count, controller.rng("flow", 0))
                    policy.sample(policy.encode(*batched_inputs(policy, [seen] * count)), noise).cpu()
            seconds = (time.perf_counter() - started) / count
        return seconds

    def _run(self, reel: Reel, plays: Sequence[tuple[Fault, list[Take]]], tick: Callable[[], None]) -> None:
        workers, gripper, shared = self._plan.settings.workers, bool(self._plan.scale.grippers[-1]), []
        if workers is None:  # On the CPU the policy has the cores.
            workers = 0 if self._policy.device.type == "cpu" else torch.get_num_interop_threads()
        with ExitStack() as held:
            threads = held.enter_context(ThreadPoolExecutor(workers)) if workers else None
            # The first Controller to end would otherwise put a policy in training back into that mode.
            held.enter_context(self._controller(())).reset("evaluation mode")
            for fault, takes in plays:
                running = play(reel, self._start(fault, reel.episode.number), takes, gripper, threads)
                if shares_policy(self._policy, takes[0].controller.methods, fault):
                    shared.append(running)
                else:
                    held.callback(running.close)
                    for _ in running:
                        tick()
            run_together(shared, self._batch, tick)

    def _key(self, number: int) -> tuple[int, str, int]:
        return self._plan.settings.seed, task_of(self._plan.dataset, number), number

    def _steps(self, number: int) -> tuple[range, list[int]]:
        replans = replan_steps(len(self._plan.dataset.episodes[number]), self._plan.executed_steps)
        return replans, spread_steps(replans, self._plan.frames, *self._key(number))

    def _start(self, fault: Fault, number: int) -> FaultRun:
        """The episode's length takes the place of a reference rollout's."""
        length = len(self._plan.dataset.episodes[number])
        return fault.start(self._key(number), self._plan.executed_steps, length, self._policy.history)

    def _measured(self, label: str, number: int) -> dict[int, float]:
        fault = self._faults[label]
        return measured_steps(fault, self._start(fault, number).onset, *self._steps(number))

    def _controller(self, stack: Stack) -> Controller:
        weak = self._plan.weak_policies.get(self._label)
        return self._assembly.build(
            Controller,
            self._plan.executed_steps,
            stack,
            self._calibration if needed_statistics(stack) else None,
            weak if any(method.needs_weak_policy() for method in stack) else None,
            actuation=self._actuation if any(method.needs_actuation() for method in stack) else None,
        )

    @cached_property
    def _actuation(self) -> Actuation:
        return self._plan.scale.actuation(self._plan.dataset)
