"""Realign: warps a bumped camera's frames back to the view that the policy was trained on."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vla_robust.cameras.alignment import Placement, Reference, Tracker
from vla_robust.cameras.alignment.reference import FRAMES, pack, sampled, unpack
from vla_robust.cameras.alignment.texture import FEATURE_SIDE
from vla_robust.cameras.alignment.warps import shrunk
from vla_robust.control import Controller, Method, Statistic
from vla_robust.core.observation import Observation
from vla_robust.core.rig import fixed_cameras
from vla_robust.errors import InputError
from vla_robust.policies import Policy, PolicyInfo

log = logging.getLogger(__name__)


class CameraViews(Statistic):
    """A `Reference` for each fixed camera."""

    name = "camera_views"
    tasks = None

    def __init__(self) -> None:
        self._episodes: dict[str, list[np.ndarray]] = {}

    def on_episode_start(self, controller: Controller) -> None:
        self._frames: dict[str, list[np.ndarray]] = {}
        self._replans, self._every = 0, 1

    def on_frames(self, controller: Controller, observation: Observation) -> None:
        if self._replans % self._every == 0:
            for name in fixed_cameras(controller.policy.inputs):
                self._frames.setdefault(name, []).append(
                    shrunk(observation.frames[name], FEATURE_SIDE).copy()
                )
        self._replans += 1
        if self._replans == 4 * FRAMES * self._every:
            self._frames = {name: frames[::2] for name, frames in self._frames.items()}
            self._every *= 2

    def on_episode_end(self, controller: Controller) -> None:
        for name, frames in self._frames.items():
            self._episodes.setdefault(name, []).append(sampled(frames))

    def result(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        learned = {name: Reference.learn(episodes) for name, episodes in self._episodes.items()}
        references = {name: reference for name, reference in learned.items() if reference}
        if not references:
            raise InputError(
                f"Realign needs a camera that stands still, but the view of {' and '.join(learned)} is blank "
                "or keeps changing within the calibration's episodes. Check them, or leave realign out."
            )
        tensors = {key: torch.from_numpy(array) for key, array in pack(references).items()}
        return tensors, {"views": {name: len(each.views) if each else 0 for name, each in learned.items()}}


class Realign(Method):
    """Passes a fixed camera's frames untouched until it has moved, and then warps them back.

    For each camera it traces `realign_<camera>_move` (a share of the frame's longer side), `..._alarm` while
    it is out of place, `..._rough` for a warp that no pixels confirm, and `..._lost_alarm` if there is none.

    Args:
        rough: whether to use a rough warp. An export holds the arm on one either way.
    """

    batchable = True

    def __init__(self, *, rough: bool = True) -> None:
        self.rough = bool(rough)

    @property
    def trackers(self) -> dict[str, Tracker]:
        """By camera, as of the latest replan."""
        return self._trackers

    def needs_statistics(self) -> tuple[type[Statistic], ...]:
        return (CameraViews,)

    def check_policy(self, policy: Policy | PolicyInfo, executed_steps: int) -> None:
        if not fixed_cameras(policy.inputs):
            raise InputError(
                f"Realign works on fixed cameras, and the policy has none: {', '.join(policy.inputs)}. "
                "Leave it out."
            )

    def on_episode_start(self, controller: Controller) -> None:
        assert controller.calibration
        stored = {key: tensor.cpu().numpy() for key, tensor in controller.calibration[CameraViews].items()}
        references = unpack(stored)
        self._trackers = {
            name: Tracker(replace(each, layout=each.layout if self.rough else None))
            for name, each in references.items()
        }
        self._steps: dict[str, Sequence[Placement]] = {}
        self._reported: set[str] = set()

    def on_frames(self, controller: Controller, observation: Observation) -> None:
        """On the raw frames, and also during a hold. A bump may fall within a policy's history."""
        steps = (*observation.earlier, observation)
        for name, tracker in self._trackers.items():
            self._steps[name] = [tracker.update(step.frames[name]) for step in steps]
            now = tracker.placement
            controller.trace |= {
                f"realign_{name}_move": now.distance,
                f"realign_{name}_alarm": now.moved or now.lost,
                f"realign_{name}_rough": now.basis == "rough",
                f"realign_{name}_lost_alarm": now.lost,
            }
            if now.lost and name not in self._reported:
                self._reported.add(name)
                log.warning("The %s camera %s. Realign has no warp for it.", name, now.describe(()))

    def on_observation(self, controller: Controller, observation: Observation) -> Observation:
        if not any(placement.moved for steps in self._steps.values() for placement in steps):
            return observation
        *earlier, now = (
            replace(
                step,
                frames={
                    **step.frames,
                    **{name: each[n].undo(step.frames[name]) for name, each in self._steps.items()},
                },
            )
            for n, step in enumerate((*observation.earlier, observation))
        )
        return replace(now, earlier=tuple(earlier))

    def on_episode_end(self, controller: Controller) -> None:
        self._trackers, self._steps = {}, {}
