"""The ways to get actions from a LeRobot policy. `probe` finds the first that a policy allows."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from lerobot.processor import policy_output_to_transition, transition_to_policy_action
from lerobot.processor.relative_action_processor import bind_relative_anchor
from lerobot.utils.constants import ACTION
from torch import Tensor

from vla_robust.policies.base import Inputs
from vla_robust.policies.dropout import global_draws_from

if TYPE_CHECKING:
    from vla_robust.policies.adapters.generic.adapter import Generic


@dataclass(frozen=True)
class Way(ABC):
    chunk_size: int = 1
    period: int = 1
    """The steps from one of LeRobot's plans to the next."""
    width: int = 0
    """Of the model's own actions, which may be padded."""
    history: int = 1
    stateful: bool = False
    stochastic: bool = False
    noise_shape: tuple[int, int] | None = None
    """If its `noise` argument is all that a chunk draws. Otherwise the noise seeds the global generators."""
    batchable: bool = False

    @abstractmethod
    def ask(self, policy: "Generic", inputs: Inputs, **noise: Tensor) -> Tensor:
        """Normalised chunks, B × H × `width`."""

    def to_robot(self, policy: "Generic", chunk: Tensor, state: Tensor | None) -> Tensor:
        return policy.postprocess(torch.nn.functional.pad(chunk, (0, self.width - chunk.shape[-1])), state)


class Direct(Way):
    """One call of `predict_action_chunk`."""

    def ask(self, policy: "Generic", inputs: Inputs, **noise: Tensor) -> Tensor:
        if not self.stateful:
            policy.forget()
        return _actions(policy.lerobot.predict_action_chunk(policy.preprocess(*inputs), **noise))


class Replayed(Way):
    """For a policy that reads its history from queues, which only `select_action` fills.

    It gets a short episode that ends in the history, timed so that it plans at the last observation.
    """

    def ask(self, policy: "Generic", inputs: Inputs, **noise: Tensor) -> Tensor:
        def select(batch: dict[str, Any], **noise: Tensor) -> Tensor:
            return _actions(policy.lerobot.select_action(dict(batch), **noise))

        policy.forget()
        *earlier, now = (policy.process(policy.raw_batch(*step)) for step in self._steps(inputs))
        filler = lead_in(self.history, self.chunk_size) - len(earlier)
        with global_draws_from(torch.Generator(), policy.device):  # These plans are thrown away.
            for batch in earlier[:1] * filler + earlier:
                select(batch)
        return torch.stack([select(now, **noise), *(select(now) for _ in range(self.chunk_size - 1))], dim=1)

    def _steps(self, inputs: Inputs) -> list[Inputs]:
        frames, state, instructions = inputs
        if self.history == 1:
            return [inputs]
        return [
            ({name: each[:, step] for name, each in frames.items()}, state[:, step], instructions)
            for step in range(self.history)
        ]


class Postprocessed(Direct):
    """For a postprocessor that must directly follow the model, or that rearranges the actions.

    Its result is normalised again, by a fixed map.
    """

    def ask(self, policy: "Generic", inputs: Inputs, **noise: Tensor) -> Tensor:
        centre, spread = policy.typical(ACTION, policy.action_dim)
        return (self._in_robot_units(policy, inputs, **noise) - centre) / spread

    def to_robot(self, policy: "Generic", chunk: Tensor, state: Tensor | None) -> Tensor:
        centre, spread = policy.typical(ACTION, policy.action_dim)
        return centre + spread * chunk.cpu()

    def _in_robot_units(self, policy: "Generic", inputs: Inputs, **noise: Tensor) -> Tensor:
        return policy.postprocessor(super().ask(policy, inputs, **noise)).cpu()


class Stepwise(Postprocessed):
    """LeRobot's own loop, one control step at a time. Its queues and processors keep what they like."""

    def _in_robot_units(self, policy: "Generic", inputs: Inputs, **noise: Tensor) -> Tensor:
        return lerobot_step(policy, policy.raw_batch(*inputs))[:, None]


def lerobot_step(policy: "Generic", raw: dict[str, Any]) -> Tensor:
    """The action that `lerobot-eval` would send, B × A in the robot's units."""
    anchor = bind_relative_anchor(policy.lerobot, policy.preprocessor)
    try:
        return policy.postprocessor(_actions(policy.lerobot.select_action(policy.process(raw)))).cpu()
    finally:
        if anchor:
            anchor.bind_action_queue(None)


def lead_in(history: int, period: int) -> int:
    """The steps, in whole plans of `period` actions, that hold the observations before the present one."""
    return math.ceil((history - 1) / period) * period


def _actions(output: Any) -> Tensor:
    return transition_to_policy_action(policy_output_to_transition(output)).float()
