"""The Controller as a real arm needs it: whatever goes wrong, it answers with an action to send."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vla_robust.cameras.alignment import Reference
from vla_robust.cameras.health import CameraProfile
from vla_robust.control import Controller, Method
from vla_robust.control.hooks import is_alarm
from vla_robust.core.observation import Frames, Observation
from vla_robust.core.rig import MAX_CAMERA_MOVE
from vla_robust.deploy.guards.holds import Holds
from vla_robust.deploy.guards.placement import PlacementWatch
from vla_robust.deploy.guards.readings import ReadingCheck
from vla_robust.deploy.guards.watchdog import CameraWatchdog
from vla_robust.deploy.robot import Robot
from vla_robust.errors import InputError
from vla_robust.policies import Policy

NEW_INSTRUCTION = "the instruction changed"
BITE = 0.1
"""The share of a step by which a limit must cut an action to count. Policies overshoot end stops."""


def alarms(trace: Mapping[str, float]) -> set[str]:
    """The detectors that have fired and the gates that are open, by their names in a replan's trace."""
    return {name for name, value in trace.items() if is_alarm(name) and value}


class _Guard(Method):
    """Last in the stack, so that no method undoes it, and a hold repeats the command that was really sent."""

    def __init__(self, robot: Robot) -> None:
        self.robot, self.state = robot, np.empty(0)
        self.wanted: np.ndarray | None = None
        """This step's action before the limits. None in a hold."""
        self.sent: np.ndarray | None = None
        self.blocked: str | None = None
        """Why the arm must not move at this step."""
        self.stopped: str | None = None
        """Why the rest of this chunk is not executed."""
        self.pace = 1.0
        self.placements = PlacementWatch({}, (), None)
        self.misplaced: str | None = None
        """What the last replan found wrong with where the cameras stand."""

    def on_episode_start(self, controller: Controller) -> None:
        controller.policy.on_arm = not self.robot.simulated

    def on_episode_end(self, controller: Controller) -> None:
        controller.policy.on_arm = False

    def on_frames(self, controller: Controller, observation: Observation) -> None:
        self.misplaced = self.placements.problem(observation.frames)
        self.stopped = self.blocked or self.misplaced
        controller.holding = controller.holding or bool(self.stopped)

    def on_action(self, controller: Controller, action: np.ndarray) -> np.ndarray:
        action = np.asarray(action, np.float32).reshape(len(self.robot.action_names))
        if not np.isfinite(action).all():
            if self.robot.simulated:
                return action  # For the Controller to refuse.
            self.stopped = self.stopped or "an action is not finite"
        if self.stopped:
            return self.still()
        self.wanted = action.copy()
        return self.robot.bounded(action, self.sent, self.state, self.pace)

    def still(self) -> np.ndarray:
        return self.robot.actuation.still(self.sent, self.state)


class SafeController:
    """Call `act` once per control step, and `reset` between episodes.

    A hold can begin at any step, and ends at a replan. After a bad reading, or a long or repeated dropout, it
    lasts until `release`, and after an exception until `reset`. In a simulator nothing waits for an operator,
    and the exception is raised, since a hold would be scored as a failure at the task.

    Args:
        hold: the cameras without which the arm stops.
        profiles: what the recording showed of each camera.
        references, max_camera_move: as for `PlacementWatch`.
        options: the Controller's.
    """

    def __init__(
        self,
        policy: Policy,
        executed_steps: int,
        methods: Sequence[Method],
        robot: Robot,
        hold: Collection[str],
        profiles: Mapping[str, CameraProfile] | None = None,
        references: Mapping[str, Reference] | None = None,
        max_camera_move: float | None = MAX_CAMERA_MOVE,
        **options: Any,
    ) -> None:
        self.robot, self._guard = robot, _Guard(robot)
        self.controller = Controller(
            policy, executed_steps, [*methods, self._guard], actuation=robot.actuation, **options
        )
        steps = robot.limits.step if robot.limits else None
        self._new_watch = partial(CameraWatchdog, policy, hold, robot.fps, profiles, robot.actuation, steps)
        self._new_placements = partial(PlacementWatch, references or {}, methods, max_camera_move)
        self.holding: str | None = None
        """Why the last action was a hold."""
        self.paused = False
        """Whether the last action only stopped the speeds, ahead of a replan."""
        self.failure: Exception | None = None
        self._frames: Frames = {}
        """The last whole set. While the cameras give none, it stands in for the holding Controller."""
        self.reset(0, afresh=True)

    @property
    def wanted(self) -> np.ndarray | None:
        """The last action as it was before the robot's limits. None if it was a hold or a pause."""
        return self._guard.wanted

    @property
    def limited(self) -> list[str]:
        """The entries of the last action that a limit cut noticeably."""
        if self.wanted is None or self.robot.limits is None:
            return []
        cut = np.abs(self.wanted - self._guard.sent) > BITE * np.array(self.robot.limits.step)
        return [self.robot.action_names[index] for index in np.flatnonzero(cut)]

    @property
    def waiting(self) -> bool:
        """Whether only `release` can end the hold."""
        return self._holds.waiting is not None

    @property
    def doubts_readings(self) -> bool:
        """Whether the last state was one that nothing should move the arm by."""
        return bool(self._readings and (self._readings.doubted.any() or self._readings.unanswered()))

    @property
    def queued(self) -> int:
        """The steps that are left before the next replan."""
        return -self.steps % self.controller.executed_steps

    def reset(self, *key: int | str, afresh: bool = False) -> None:
        """Undo what the methods learned.

        LeRobot also resets by itself, and in mid-task with a load in the gripper. So a real arm goes on from
        what is still in force of its last command, and a hold stays. `afresh` is as if newly loaded.
        """
        guard = self._guard
        if afresh:
            self._watch = self._new_watch()
            self._holds = Holds(self.robot.fps, self.controller.policy.history, not self.robot.simulated)
            self._readings: ReadingCheck | None = None
            self.has_moved = self._late = False
            self._outage: str | None = None
        if afresh or self.robot.simulated:
            guard.sent, guard.placements, guard.misplaced = None, self._new_placements(), None
        guard.blocked = guard.stopped = self.holding = self.failure = None
        self._watch.interrupt()
        self.steps, self._after_break = 0, True
        self._instruction: str | None = None
        try:
            self.controller.reset(*key)
            guard.placements.start_episode()
        except Exception as error:
            if not self.has_moved:
                raise
            self._fail(error)

    def release(self) -> None:
        """The operator's word that the arm may go on. It does once nothing is wrong any more."""
        if self.waiting and self._readings:
            self._holds.release()
            self._readings.forgive()

    def interrupt(self, reason: str) -> None:
        """Hold in place of the rest of this chunk, if any is left. What the methods have learned stays."""
        self._guard.stopped = self._guard.stopped or reason

    def miss(self, reason: str) -> None:
        """The robot could not be read, so the next observation is an old one. That is a dropout."""
        self._outage = reason

    def act(self, observation: Observation, followed: np.ndarray | None = None) -> np.ndarray:
        """The action to send: finite, and between standing still and what the policy asks.

        On a real arm it raises only for a wrong setup at the very first step, with no command to keep up.

        Args:
            followed: in a replay, the recorded command that led to this observation. It stands for our last.
        """
        guard = self._guard
        if guard.sent is None:
            self._start(observation)
        elif followed is not None:
            guard.sent = np.array(followed, np.float32)
        guard.wanted, was_paused, self.paused = None, self.paused, False
        try:
            observation, wrong, outage = self._examine(observation)
            if self.failure is None:
                guard.sent = self._step(observation, wrong, outage, was_paused)
            elif wrong:
                self._holds.step(wrong, grave=True)
        except Exception as error:
            if isinstance(error, InputError) and not self.has_moved:
                raise
            self._fail(error)
        if self.failure is not None:
            if self.robot.simulated:
                raise self.failure
            guard.sent, guard.wanted = guard.still(), None
        self.has_moved = True
        assert guard.sent is not None
        return guard.sent.copy()

    def _start(self, observation: Observation) -> None:
        state, names = observation.state, self.robot.state_names
        if self._bad_state(state):
            raise InputError(f"The state is {state}. The export takes a finite number for each of {names}.")
        if problem := self._bad_frames(observation):
            raise InputError(problem[1])
        if not self.has_moved:
            if not self.robot.simulated:
                self._readings = ReadingCheck(self.robot, state)
            if not observation.instruction.strip() and self.controller.policy.reads_language:
                raise InputError("The instruction is empty. Give --task, worded as in the policy's training.")
            with self.controller.computing():
                self._watch.check_start(observation)
            self._guard.placements.check_start(observation.frames)
        self._guard.state, self._after_break = state.copy(), False

    def _examine(self, observation: Observation) -> tuple[Observation, str | None, str | None]:
        """The observation with whatever is unusable replaced, why a reading is wrong, and what is missing."""
        guard, readings, state = self._guard, self._readings, observation.state
        outage, self._outage = self._outage, None
        wrong = self._bad_state(state)
        if readings and guard.sent is not None and not outage and state.shape == guard.state.shape:
            if self._after_break:
                guard.sent, self._after_break = readings.resumed(guard.sent, state), False
            wrong = readings.wrong(state, guard.sent, self._late)
            guard.state = readings.trusted
        elif not (wrong or outage):
            guard.state = state.copy()
        self._late = bool(outage) or self.controller.replans_next
        if unusable := self._bad_frames(observation):
            if self.robot.simulated:
                raise InputError(unusable[1])
            outage = outage or unusable[0]
        else:
            self._frames = observation.frames
        return replace(observation, state=guard.state.copy(), frames=self._frames), wrong, outage

    def _step(
        self, observation: Observation, wrong: str | None, outage: str | None, paused: bool
    ) -> np.ndarray:
        controller, guard = self.controller, self._guard
        fault = wrong or outage or (self._readings.unanswered() if self._readings else None)
        if not outage:
            with controller.computing():
                seen = self._watch.fault(observation, guard.sent)
            fault, controller.dead_cameras = fault or guard.misplaced or seen, self._watch.dead
        guard.blocked, guard.pace = self._holds.step(fault, grave=bool(wrong)), self._holds.pace
        if guard.blocked:
            guard.stopped = guard.blocked
        if self._instruction not in (None, observation.instruction):
            self.interrupt(NEW_INSTRUCTION)
        rolling = guard.sent is not None and guard.sent[self.robot.speeds].any()
        if controller.replans_next and rolling and not (paused or guard.blocked):
            self.paused = True  # A position is kept while the replan blocks the loop, and so is a speed.
            return guard.still()
        if controller.replans_next and guard.stopped:
            controller.replan = None  # Its leftover does not go on from here, so no method may learn from it.
        controller.sent = guard.sent
        replans, action = controller.replans_next, controller.act(observation)
        if replans:
            self._watch.recognise(guard.placements.realigned)
        self.steps, self._instruction = self.steps + 1, observation.instruction
        self.holding = guard.stopped or ("a method holds it" if controller.holding else None)
        if guard.wanted is not None:
            self._holds.moved()
        return action

    def _fail(self, error: Exception) -> None:
        self.failure, self.holding = error, f"{type(error).__name__}: {error}"
        with suppress(Exception):  # The first error is the one to show.
            self.controller.close()

    def _bad_state(self, state: np.ndarray) -> str | None:
        if state.shape != (entries := len(self.robot.state_names),):
            return f"the state does not have {entries} entries"
        return None if np.isfinite(state).all() else "the state is not finite"

    def _bad_frames(self, observation: Observation) -> tuple[str, str] | None:
        """As the reason for a hold, and as the message of a refusal."""
        for name, key in self.robot.cameras.items():
            if name not in observation.frames:
                return f"the {name} camera gives no frame", (
                    f"The export needs the {name} camera as {key}, and got no such frame. Give the robot's "
                    "camera that name, or use --rename_map."
                )
            if list(shape := observation.frames[name].shape) != self.robot.frame_shapes[name]:
                return f"the {name} camera gives frames of another size", (
                    f"The frames of {key} are {shape}, and the export was made for "
                    f"{tuple(self.robot.frame_shapes[name])}. Set the camera to that size."
                )
        return None
