"""A fault's definition, and its state in one episode."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from vla_robust.core.observation import ROLES, WRIST, Frames
from vla_robust.core.rig import Rig, camera_kinds, select_cameras
from vla_robust.core.scene import NO_SHIFT, CameraMove, SceneShift
from vla_robust.core.seeding import keyed_rng
from vla_robust.errors import InputError
from vla_robust.faults.attacks import PGD, Ascent, Patch, Pixels
from vla_robust.faults.bump import Bump
from vla_robust.faults.effects import Effect, Feed, Freeze
from vla_robust.faults.schedules import Key, Schedule, Timeline
from vla_robust.faults.targets import EACH, Target, aim

CLEAN = "clean"


@dataclass(frozen=True)
class Fault:
    """A shift of the scene, then effects on the frames in order, then a bias, all on one schedule.

    See `make_faults`. Only `clean` has no schedule.
    """

    label: str
    schedule: Schedule | None = None
    effects: tuple[Effect, ...] = ()
    shift: SceneShift = NO_SHIFT
    bias: float = 0.0
    """The size of the offset added to every action entry but the gripper's, in normalised units."""
    targets: tuple[Target, ...] = field(default=(), compare=False)
    """Emptied by `on`. Until then, `effects` and `shift` assume a rig of one scene and one wrist camera."""
    rig: tuple[str, ...] = field(default=ROLES, compare=False)
    optional: bool = field(default=False, compare=False)
    """Whether it was expanded from `each`. A run whose policy lacks its camera then skips it."""

    def __post_init__(self) -> None:
        if self.schedule is None:
            if self.cameras or self.bias:
                raise InputError(f"The fault {self.label!r} has no schedule. Build it with `make_faults`.")
            return
        if self.label.lower() == CLEAN:
            raise InputError(f"The label {self.label!r} is kept for runs with no fault. Choose another.")
        if self.schedule.course == "gradual" and (self.shift != NO_SHIFT or self._bumps):
            raise InputError(
                f"The fault {self.label!r} shifts the scene, and two scenes cannot be blended gradually. "
                "Choose another schedule."
            )
        one_replan = self.schedule.course in ("temporary", "bursts") and self.schedule.course_numbers[0] == 1
        if one_replan and any(isinstance(effect, Freeze) for effect in self.effects):
            raise InputError(
                f"The fault {self.label!r} freezes for one replan, which sees a fresh frame, "
                "so it would change nothing. Let it last 2 replans or more."
            )

    @property
    def _bumps(self) -> list[Bump]:
        return [effect for effect in self.effects if isinstance(effect, Bump)]

    def in_scene(self) -> Self:
        """For a simulator that can move its cameras: it draws the bumps, and no frame is warped."""
        effects = (replace(each, in_scene=True) if isinstance(each, Bump) else each for each in self.effects)
        bumped = tuple((bump.camera, CameraMove()) for bump in self._bumps)  # Each episode draws its own.
        return replace(self, effects=tuple(effects), shift=replace(self.shift, bumped=bumped))

    @property
    def cameras(self) -> tuple[str, ...]:
        """The names of the cameras whose frames it can change."""
        touched = {effect.camera for effect in self.effects} | {name for name, _ in self.shift.hidden}
        touched.update(self.shift.moved if self.shift.viewpoint else (), self.rig if self.shift.light else ())
        return tuple(sorted(touched))

    def on(self, rig: Rig, *others: Rig) -> Self:
        """A copy with its cameras resolved in this rig, by `select_cameras`. A missing one is refused."""

        def select(words: Sequence[str]) -> list[str]:
            return select_cameras(words, rig, *others)

        try:
            effects, shift = aim(self.targets, select) if self.targets else (self.effects, self.shift)
            fault = replace(self, effects=effects, shift=shift, targets=(), rig=tuple(rig))
            if missing := [name for name in fault.cameras if name not in rig]:
                raise InputError(
                    f"There is no camera {missing[0]!r} among {', '.join(rig)}. Name one of these."
                )
            kinds = camera_kinds(rig, *others)
            bumped = [bump.camera for bump in fault._bumps]
            if len({*bumped}) < len(bumped):
                raise InputError("A bump includes a turn. Keep one of the two.")
            moved = [*(shift.moved if shift.viewpoint else ()), *bumped]
            if moving := [name for name in moved if kinds[name] == WRIST]:
                raise InputError(
                    f"A viewpoint or bump moves a fixed camera, and {moving[0]} is on the arm. Name another."
                )
        except InputError as error:
            raise InputError(f"In the fault {self.label!r}: {error}") from error
        return fault

    def spread(self, rig: Rig) -> list[Self]:
        """Itself, or if it names `each`, one fault for each camera."""
        if not any(EACH in target.cameras for target in self.targets):
            return [self]
        faults = []
        for name in rig:
            targets = tuple(
                replace(target, cameras=tuple(name if word == EACH else word for word in target.cameras))
                for target in self.targets
            )
            own = f"_{name.lower()}"
            label = self.label.replace(f"_{EACH}", own) if f"_{EACH}" in self.label else self.label + own
            faults.append(replace(self, label=label, targets=targets, optional=True))
        return faults

    @property
    def needs_reference(self) -> bool:
        """Whether the onset depends on the length of the reference policy's clean rollout."""
        return self.schedule is not None and self.schedule.needs_reference

    @property
    def blank_patches(self) -> list[Patch]:
        """The patches that have yet to be optimised against a policy."""
        return [effect for effect in self.effects if isinstance(effect, Patch) and effect.pixels is None]

    @property
    def needs_gradients(self) -> bool:
        return bool(self.blank_patches) or any(isinstance(effect, PGD) for effect in self.effects)

    @property
    def needs_policy(self) -> bool:
        return bool(self.bias) or self.needs_gradients

    def with_patch(self, pixels: np.ndarray) -> Self:
        def fill(part: Any) -> Any:
            return replace(part, pixels=pixels) if isinstance(part, Patch) and part.pixels is None else part

        targets = tuple(replace(each, action=fill(each.action)) for each in self.targets)
        return replace(self, effects=tuple(map(fill, self.effects)), targets=targets)

    def settings(self) -> dict[str, Any]:
        """Everything that determines what the fault does, as JSON values. That excludes the label."""
        return {
            "schedule": self.schedule.settings() if self.schedule else None,
            "effects": [effect.settings() for effect in self.effects],
            "scene": {
                "viewpoint": self.shift.viewpoint,
                "light": self.shift.light,
                "hidden": [list(pair) for pair in self.shift.hidden],
            }
            | ({} if self.shift.moved == NO_SHIFT.moved else {"moved": list(self.shift.moved)}),
        } | ({"bias": self.bias} if self.bias else {})

    def start(
        self,
        key: Key,
        executed_steps: int,
        reference_steps: int | None = None,
        history: int = 1,
        watched: bool = False,
    ) -> "FaultRun":
        """Begin an episode.

        Args:
            key: (seed, task, episode). It seeds all random numbers, including the onset's.
            executed_steps: steps from one replan to the next.
            reference_steps: the length of the reference rollout, or its time limit if it failed.
            history: how many consecutive steps a replan sees.
            watched: whether the frames between replans are used too, as by a real arm's camera checks.
        """
        if self.schedule is None:
            return FaultRun(self, key, None)
        timeline = Timeline(self.schedule, key, executed_steps, reference_steps, history, watched)
        return FaultRun(self, key, timeline)


class FaultRun:
    """A fault in one episode. Step t is the observation before the t-th action, from 0.

    For each step call `wants_frames` and `shift` before the simulator makes the observation, `apply` if
    it was rendered, and then `record_action`. Every replan must be rendered, and gets `ascent` and `bias`.
    """

    def __init__(self, fault: Fault, key: Key, timeline: Timeline | None):
        self._key, self._timeline = key, timeline
        self._use(fault)

    def _use(self, fault: Fault) -> None:
        self._fault, timeline = fault, self._timeline
        self._attacks = [effect for effect in fault.effects if isinstance(effect, PGD)]
        self._feeds = [(effect, Feed(timeline, {})) for effect in fault.effects] if timeline else []
        bumps = [(each, feed) for each, feed in self._feeds if isinstance(each, Bump) and each.in_scene]
        self._shift = replace(
            fault.shift, bumped=tuple((each.camera, each.move(feed)) for each, feed in bumps)
        )

    @property
    def onset(self) -> int | None:
        """The step at which the fault begins. None if clean, or while it waits for the gripper to close."""
        return self._timeline.onset if self._timeline else None

    def wants_frames(self, step: int) -> bool:
        """Whether `step` has to be rendered even if the policy does not replan there."""
        return any(effect.keeps(step, feed.timeline) for effect, feed in self._feeds)

    def shift(self, step: int) -> SceneShift:
        return self._shift if self.strength(step) else NO_SHIFT

    def apply(self, frames: Frames, step: int) -> Frames:
        """The frames that the policy sees. `frames` is not modified."""
        if self._fault.targets:
            self._use(self._fault.on(frames))
        if missing := [name for name in self._fault.cameras if name not in frames]:
            raise InputError(
                f"The fault {self._fault.label!r} acts on the {missing[0]} camera, but the frames are from: "
                f"{', '.join(frames) or 'none'}. Set the fault's cameras to those."
            )
        strength = self.strength(step)
        shown = dict(frames)
        for effect, feed in self._feeds:
            if effect.keeps(step, feed.timeline):
                feed.kept[step] = shown[effect.camera].copy()
            if feed.timeline.began(step) is not None:
                shown[effect.camera] = effect.show(shown[effect.camera], step, feed)
        if strength < 1:
            for name, clean in frames.items():
                if shown[name] is not clean:
                    shown[name] = np.rint((1 - strength) * clean + strength * shown[name]).astype(np.uint8)
        return shown

    def replay(self, recorded: Callable[[int], Frames], step: int) -> Frames:
        """As `apply`, where the frames of any step can be read again, so that steps may be left out."""

        def entering(place: int, step: int) -> np.ndarray:
            camera = self._feeds[place][0].camera
            frame = recorded(step)[camera]
            for effect, feed in self._feeds[:place]:
                if effect.camera == camera and feed.timeline.began(step) is not None:
                    frame = effect.show(frame, step, feed)
            return frame

        frames = recorded(step)
        if self._fault.targets:
            self._use(self._fault.on(frames))
        for place, (_, feed) in enumerate(self._feeds):
            feed.kept, feed.recall = {}, partial(entering, place)
        return self.apply(frames, step)

    def attacks(self, step: int) -> bool:
        return bool(self._attacks and self.strength(step))

    def ascent(self, query: Pixels, step: int) -> Ascent:
        """Begin to perturb a replan's frames. Call it only at a step that it `attacks`."""
        first, cameras = self._attacks[0], [attack.camera for attack in self._attacks]
        epsilon, rng = first.epsilon * self.strength(step), keyed_rng(*self._key, "pgd", step)
        return Ascent(query, cameras, epsilon, first.iterations, rng)

    def bias(self, step: int, action_dim: int, gripper: bool = True) -> np.ndarray | None:
        """What is added to each normalised action of a chunk. The signs are drawn once an episode."""
        if not (size := self._fault.bias * self.strength(step)):
            return None
        signs = keyed_rng(*self._key, "bias").choice([-1, 1], action_dim - gripper)
        return np.append(size * signs, [0] * gripper).astype(np.float32)

    def record_action(self, action: np.ndarray) -> None:
        """Note the executed action. A last entry above 0 closes the gripper."""
        if self._timeline:
            self._timeline.record_action(action)

    def strength(self, step: int) -> float:
        """From 0, while the fault is off, to 1."""
        return self._timeline.strength(step) if self._timeline else 0.0
