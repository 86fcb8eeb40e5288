"""The part of `Policy` that converts between the robot's units and the model's, with LeRobot's processors."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.processor import (
    NormalizerProcessorStep,
    RenameObservationsProcessorStep,
    batch_to_transition,
    rename_keys,
    transition_to_batch,
)
from lerobot.utils.constants import ACTION, OBS_STATE
from torch import Tensor, nn

from vla_robust.core.observation import STALE, Window
from vla_robust.errors import InputError
from vla_robust.policies.cameras import UNUSED
from vla_robust.policies.checkpoint.contract import Contract
from vla_robust.policies.checkpoint.pipelines import relative_step, steps_on
from vla_robust.policies.checkpoint.processors import declared_width

Images = Mapping[str, Tensor]
"""Camera name to a batch of raw frames."""


class Processing(nn.Module):
    reads_freshness: ClassVar[bool] = False
    reads_language: ClassVar[bool] = True
    own_steps: ClassVar[bool] = False
    """Whether processor steps may give the state and the action another width before the normaliser."""

    def __init__(self, lerobot: nn.Module, preprocessor: Any, postprocessor: Any, contract: Contract) -> None:
        super().__init__()
        self.lerobot: Any = lerobot
        self.preprocessor = preprocessor
        self.postprocessor = postprocessor
        self.contract = contract
        self.cameras = {name: key for name, key in contract.slots.items() if not name.startswith(UNUSED)}
        """Camera name to the policy's key."""
        renames = [step for step in preprocessor.steps if isinstance(step, RenameObservationsProcessorStep)]
        self.renames = {alias: key for step in renames for alias, key in step.rename_map.items()}
        """The saved rename map: a key of its training data to the policy's."""
        aliases = {key: alias for alias, key in self.renames.items()}
        self.inputs = {name: aliases.get(key, key) for name, key in self.cameras.items()}
        """Camera name to the key that the preprocessor takes."""
        normalisers = [step for step in preprocessor.steps if isinstance(step, NormalizerProcessorStep)]
        self._normaliser = normalisers[0] if normalisers else NormalizerProcessorStep({}, {})
        for key, limit in ((OBS_STATE, "max_state_dim"), (ACTION, "max_action_dim")):
            more = self._padding(key)
            if more and self._normaliser.features[key].shape[0] != getattr(self.config, limit, None):
                self._normaliser = NormalizerProcessorStep(
                    {}, {}
                )  # Not mere padding, so the order is unknown.
        self._subtract = relative_step(preprocessor, postprocessor)
        if self._subtract and self._sees_earlier_states():
            raise InputError(
                f"This {self.family} policy sees several observations, and LeRobot makes its actions "
                "relative to the oldest state, not the present one. Use a checkpoint with absolute actions."
            )

    @property
    def config(self) -> Any:
        return self.lerobot.config

    @property
    def family(self) -> str:
        return self.config.type

    @property
    def chunk_size(self) -> int:
        return self.config.chunk_size

    @property
    def history(self) -> int:
        """How many consecutive observations it sees at once."""
        return 1

    @property
    def window(self) -> Window:
        """What `loss` takes of an episode."""
        return Window.of(self.chunk_size, self.history)

    @property
    def state_dim(self) -> int:
        """From the statistics, if there are any: fine-tunes keep the width that their base model declared."""
        statistics = self._normaliser.stats.get(OBS_STATE, {})
        sizes = [torch.as_tensor(values).numel() for name, values in statistics.items() if name != "count"]
        measured = sizes and not self._padding(OBS_STATE)
        return sizes[0] if measured else self.config.robot_state_feature.shape[0]

    @property
    def action_dim(self) -> int:
        return self.config.action_feature.shape[0]

    @property
    def relative(self) -> bool:
        """Whether some entries of a chunk are offsets from the state that it was predicted from."""
        return self._subtract is not None

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def noise_shape(self) -> tuple[int, int]:
        """The shape of one sample's flow noise, which may be wider than its chunk."""
        return self.chunk_size, self.action_dim

    def preprocess(
        self, frames: Images, state: Tensor, instructions: Sequence[str], actions: Tensor | None = None
    ) -> dict[str, Any]:
        """The batch that the LeRobot policy takes."""
        batch = self.raw_batch(frames, state, instructions, (self.history, self.history))
        return self.process(batch if actions is None else batch | {ACTION: actions.float()})

    def raw_batch(
        self, frames: Images, state: Tensor, instructions: Sequence[str], steps: tuple[int, int] = (1, 1)
    ) -> dict[str, Any]:
        """The checked inputs under the policy's keys. `steps` says how many frames and states each has."""
        if isinstance(instructions, str) or len(instructions) != len(state):
            raise InputError(
                f"Give a list of {len(state)} instructions, one per state, not {instructions!r}."
            )
        seen, felt = ((count,) if count > 1 else () for count in steps)
        if state.shape[1:] != (*felt, self.state_dim):
            wanted = " × ".join(map(str, (*felt, self.state_dim)))
            raise InputError(f"The state is {tuple(state.shape)}. The policy takes batch × {wanted}.")
        leading = (len(state), *seen, 3)
        batch: dict[str, Any] = {}
        for name, key in self.inputs.items():
            if name not in frames:
                raise InputError(f"The policy needs the {name} camera, and got only: {', '.join(frames)}.")
            frame = frames[name]
            if not frame.is_floating_point() or frame.shape[:-2] != leading:
                raise InputError(
                    f"The {name} frames are {frame.dtype} of shape {tuple(frame.shape)}. "
                    f"Give floats in 0..1 of shape ({', '.join(map(str, leading))}, height, width)."
                )
            batch[key] = frame.float()
        # Renamed here, as in `lerobot-train`: a pipeline drops keys such as `image` before its first step.
        return rename_keys(batch, self.renames) | {OBS_STATE: state.float(), "task": list(instructions)}

    def process(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Run the preprocessor on a `raw_batch`."""
        # Processors are not modules, so they do not follow `to(device)` by themselves.
        self.preprocessor.steps = steps_on(self.preprocessor.steps, self.device)
        rest = copy.copy(self.preprocessor)
        rest.steps = [step for step in rest.steps if not isinstance(step, RenameObservationsProcessorStep)]
        processed = rest(batch)
        if hasattr(self.config, "vision_backbone") and not getattr(self.config, "resize_shape", None):
            self._check_sizes(batch, processed)
        return processed

    def normalise(self, key: str, values: Tensor) -> Tensor:
        """Values of LeRobot's feature `key`, from the robot's units to the policy's.

        For a `relative` policy, actions are whole chunks from which the state is already subtracted.
        """
        step, padded = self._normaliser, nn.functional.pad(values.float(), (0, self._padding(key)))
        if key == OBS_STATE and not self.config.robot_state_feature:
            # Guards measure the arm's motion by the normalised state, even if the model ignores it.
            step = replace(step, features={key: PolicyFeature(FeatureType.STATE, (self.state_dim,))})
        return transition_to_batch(step(batch_to_transition({key: padded})))[key][..., : values.shape[-1]]

    def typical(self, key: str, width: int) -> tuple[Tensor, Tensor]:
        """The centre and the spread of the state or the action, on the CPU: 0 and 1 if nothing tells."""
        zero, one = self.normalise(key, torch.tensor([[0.0], [1.0]]).expand(2, width)).cpu()
        told = (one > zero) & (one - zero).isfinite()
        spread = torch.where(told, 1 / (one - zero), 1)
        return torch.where(told, -zero * spread, 0), spread

    def to_robot(self, chunk: Tensor, state: Tensor | None = None) -> Tensor:
        """Normalised actions, ... × A, in the robot's units and on the CPU.

        A policy with relative actions needs whole chunks, and the `state` that each was predicted from.
        """
        if self.relative:
            self._check_anchor(chunk, state)
        return self._to_robot(chunk.float(), state)

    def postprocess(self, chunk: Tensor, state: Tensor | None) -> Tensor:
        if self._subtract:  # The postprocessor adds whichever state this step saw last.
            self._subtract(batch_to_transition({OBS_STATE: state}))
        return self.postprocessor(chunk)

    def leftover(self, chunk: Tensor, steps: int, then: Tensor, now: Tensor) -> Tensor:
        """What remains of normalised chunks, B × H × A, after `steps` actions: B × (H − steps) × A.

        The chunks were predicted from the state `then`. The result commands the same motion as the start of
        a chunk predicted from the state `now`, which is more than a slice only for relative actions.
        """
        if not self.relative:
            return chunk[:, steps:]
        self._check_anchor(chunk, then)
        self._check_anchor(chunk, now)
        return self._leftover(
            chunk.float(), steps, now.to(chunk.device).float() - then.to(chunk.device).float()
        )

    def _sees_earlier_states(self) -> bool:
        return self.history > 1

    def _filled_roles(self) -> list[str]:
        """In the order in which the model takes its cameras."""
        names = {key: name for name, key in self.cameras.items()}
        return [names[key] for key in self.config.image_features if key in names]

    def _indicate(self, batch: dict[str, Any], stale: Mapping[str, Tensor]) -> None:
        if self.reads_freshness:
            by_key = {key: stale[name].float() for name, key in self.cameras.items() if name in stale}
            fresh = torch.zeros(len(batch[OBS_STATE]))
            batch[STALE] = torch.stack([by_key.get(key, fresh) for key in self.config.image_features], dim=1)

    def _check_anchor(self, chunk: Tensor, state: Tensor | None) -> None:
        shapes = {(1, self.state_dim), (len(chunk), self.state_dim)}
        if state is None or chunk.ndim != 3 or tuple(state.shape) not in shapes:
            given = "no state" if state is None else f"the state {tuple(state.shape)}"
            raise InputError(
                f"This policy's actions are relative to the state, and it got the actions "
                f"{tuple(chunk.shape)} with {given}. Give whole chunks, batch × steps × {self.action_dim}, "
                f"and the states that they were predicted from, batch × {self.state_dim}."
            )

    def _check_sizes(self, given: Images, processed: Images) -> None:
        """A ResNet takes any size without complaint, and then sees a crop or another scale."""
        for name, key in self.cameras.items():
            size, trained = tuple(given[key].shape[-2:]), frame_size(self.config.input_features[key].shape)
            if key in processed and trained not in (size, tuple(processed[key].shape[-2:])):
                raise InputError(
                    f"The {name} frames are {size}, but this {self.family} policy was trained on {trained} "
                    "and does not resize. Give it that size, as with env.image_size. A fine-tune keeps its "
                    f"base's shapes: if it did learn from {size}, correct that of {key} in its config.json."
                )

    def _padding(self, key: str) -> int:
        """How many entries the steps before the normaliser add to `key`."""
        feature = self._normaliser.features.get(key) if self.own_steps else None
        return feature.shape[0] - (declared_width(self.config, key) or feature.shape[0]) if feature else 0

    def _to_robot(self, chunk: Tensor, state: Tensor | None) -> Tensor:
        return self.postprocess(chunk, state)

    def _leftover(self, chunk: Tensor, steps: int, moved: Tensor) -> Tensor:
        """For relative actions. `moved` is the state now minus the state then."""
        still = torch.zeros_like(chunk[:, :1])
        shift = transition_to_batch(self._subtract(batch_to_transition({OBS_STATE: moved, ACTION: still})))
        return chunk[:, steps:] + (self.normalise(ACTION, shift[ACTION]) - self.normalise(ACTION, still))


def frame_size(shape: Sequence[int]) -> tuple[int, ...]:
    """Height and width. LeRobot orders a shape by the dataset's names of its axes, which may mislead it."""
    channels = shape.index(3) if 3 in shape else 0
    return (*shape[channels + 1 :], *shape[:channels])
