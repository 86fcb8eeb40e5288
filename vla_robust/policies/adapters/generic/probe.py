"""Finds a way to run a policy that gives the actions of LeRobot's own loop, by trying it on an episode.

LeRobot's types differ in what `predict_action_chunk` expects and in what they remember, and declare little of
it. `select_action` is what they all must get right.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from lerobot.configs import FeatureType
from lerobot.utils.constants import OBS_STATE
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from vla_robust.errors import InputError, first_line
from vla_robust.policies.adapters.generic.memory import memory
from vla_robust.policies.adapters.generic.ways import (
    Direct,
    Postprocessed,
    Replayed,
    Stepwise,
    Way,
    lead_in,
    lerobot_step,
)
from vla_robust.policies.base import Inputs
from vla_robust.policies.dropout import generator_from, global_draws_from
from vla_robust.policies.processing import frame_size

if TYPE_CHECKING:
    from vla_robust.policies.adapters.generic.adapter import Generic

INSTRUCTION, LONGER_INSTRUCTION = "push the cube", "pick up the red cube"
TOLERANCE = 1e-4
"""Of the largest action."""


class _NormalDraws(TorchFunctionMode):
    def __init__(self) -> None:
        self.draws: list[Tensor] = []

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (torch.randn, torch.randn_like, torch.normal):
            self.draws.append(result.float().cpu().clone())
        return result


class Probe:
    """It tries each way through the policy's own `encode`, `sample` and `to_robot`."""

    def __init__(self, policy: "Generic") -> None:
        self.policy, config = policy, policy.config
        self.history = 1 - min(*policy.window.frames, *policy.window.state, 1 - config.n_obs_steps)
        self.others = {
            key: feature.shape
            for key, feature in config.input_features.items()
            if key != OBS_STATE and feature.type in (FeatureType.STATE, FeatureType.ENV)
        }

    def find_way(self) -> Way:
        try:
            self._watch_lerobot()
        except Exception as error:  # Each type has errors of its own.
            raise InputError(
                f"LeRobot's own loop cannot run this {self.policy.family} policy on its cameras "
                f"({', '.join(self.policy.cameras)}), state and an instruction: {first_line(error)}. "
                "Check that `lerobot-eval` runs the checkpoint."
            ) from error
        if self.actions.shape[1:] != (self.policy.action_dim,) or not self.actions.isfinite().all():
            raise InputError(
                f"This {self.policy.family} policy declares {self.policy.action_dim} action entries, but its "
                f"processors give {self.actions.shape[-1]}, of which {int(self.actions[0].isfinite().sum())} "
                "are finite. Use a checkpoint whose postprocessor gives the robot's own actions."
            )
        for way, period in self._candidates():
            with _trying():
                if found := self._fitted(way, period):
                    return found if found.stateful else self._with_batching(self._with_noise(found))
        cause = f"it reads {' or '.join(self.others)}, which no robot here provides, or " * bool(self.others)
        raise InputError(
            f"This {self.policy.family} policy does not repeat the actions that LeRobot's loop got from the "
            f"same cameras, state and seed. So {cause}its `reset` leaves state behind, or it has a random "
            "generator of its own. Paired episodes need a policy that does none of this."
        )

    def _watch_lerobot(self) -> None:
        """Sets `actions` from an episode, and `remembers`: whether steps before the history left a trace."""
        policy, model = self.policy, self.policy.lerobot
        policy.forget()
        self._step(0)  # Some types build parts at their first call, and draw for that.
        policy.forget()
        with _NormalDraws() as normal:
            actions = [self._step(0)]
        self.draws, queued = normal.draws, model.count_queued_actions()
        # A queue of another name is not counted, and a policy without one plans at every step.
        self.periods = [queued + 1] if queued else [getattr(policy.config, "n_action_steps", None) or 1, 1]
        period = self.periods[0]
        last = period + lead_in(self.history, period)
        actions += map(self._step, range(1, last + 1))
        kept = memory(model, policy.preprocessor, policy.postprocessor)
        self.actions = torch.cat([*actions, *map(self._step, range(last + 1, last + period))])
        policy.forget()
        for step in range(period, last + 1):
            self._step(step)
        self.remembers = kept != memory(model, policy.preprocessor, policy.postprocessor)

    def _candidates(self) -> Iterator[tuple[Way, int]]:
        """Each with the number of steps from one of LeRobot's plans to the next."""
        for period in dict.fromkeys(self.periods):
            for direct in (Direct, Postprocessed):
                if not self.remembers:
                    yield direct(history=self.history), period
                if self.history == 1 and self._allows_sessions():
                    yield direct(stateful=True), period
            if not self.remembers:
                yield Replayed(chunk_size=period, history=self.history), period
        yield Stepwise(stateful=True), 1

    def _allows_sessions(self) -> bool:
        """Whether the type declares that it needs no observation between its chunks."""
        with suppress(ValueError):
            return self.policy.lerobot.chunk_inference_spec().current_observation_only
        return False

    def _fitted(self, way: Way, period: int) -> Way | None:
        """`way` with the shape of its chunks, if it reproduces the episode."""
        policy = self._using(way)
        with global_draws_from(torch.Generator(), policy.device):
            _, chunk_size, width = way.ask(policy, self._inputs(0)).shape
        if chunk_size < period or width < policy.action_dim:
            return None
        self._using(way := replace(way, chunk_size=chunk_size, period=period, width=width))
        end = len(self.actions) if isinstance(way, Stepwise) else period + lead_in(self.history, period) + 1
        chunks = {step: self._chunk(step) for step in range(0, end, period)}
        policy.forget()  # An action must not depend on which observation the processors saw last.
        for step, chunk in chunks.items():
            actions = policy.to_robot(chunk, self._state(step))[0]
            if not self._same(actions[:period], self.actions[step : step + period]):
                return None
        self.first = chunks[0]
        return way if chunk_size == 1 or self._carries_over() else None

    def _carries_over(self) -> bool:
        """Whether a leftover commands the same motion one step later, as ensembles and monitors assume."""
        policy, then, now = self.policy, self._state(0), self._state(1)
        moved = torch.cat([policy.leftover(self.first, 1, then, now), self.first[:, -1:]], dim=1)
        return self._same(policy.to_robot(moved, now)[:, :-1], policy.to_robot(self.first, then)[:, 1:])

    def _with_noise(self, way: Way) -> Way:
        policy = self._using(way)
        if self._same(self._chunk(0, seed=-1), self.first):
            return way
        way = replace(way, stochastic=True)
        with _trying():
            ((noise,),) = self.draws
            steps, width = noise.shape
            self._using(given := replace(way, noise_shape=(steps, width)))
            if self._same(policy.sample(policy.encode(*self._inputs(0)), noise[None]), self.first):
                return given
        return way

    def _with_batching(self, way: Way) -> Way:
        if way.stochastic and not way.noise_shape:
            return way
        policy = self._using(together := replace(way, batchable=True))
        (one, first, _), (two, second, _) = self._inputs(0), self._inputs(1)
        frames = {name: torch.cat([one[name], two[name]]) for name in one}
        encoding = policy.encode(frames, torch.cat([first, second]), [INSTRUCTION, LONGER_INSTRUCTION])
        noise = torch.randn(2, *policy.noise_shape, generator=torch.Generator())
        with _trying():
            chunks = policy.sample(encoding, noise)
            if self._same(chunks, self._using(way).sample(encoding, noise)):
                return together
        return way

    def _using(self, way: Way) -> "Generic":
        self.policy.way = way
        self.policy.forget()
        return self.policy

    def _step(self, step: int) -> Tensor:
        """One step of LeRobot's loop. It also gets the inputs that we lack, to show whether it reads them."""
        generator = torch.Generator().manual_seed(step)
        others = {key: torch.randn(1, *shape, generator=generator) for key, shape in self.others.items()}
        raw = self.policy.raw_batch(self._frames(step), self._state(step), [INSTRUCTION]) | others
        with global_draws_from(generator_from(self._seed(step, 1)), self.policy.device):
            return lerobot_step(self.policy, raw)

    def _chunk(self, step: int, seed: int | None = None) -> Tensor:
        noise = self._seed(step if seed is None else seed, self.policy.chunk_size)
        return self.policy.sample(self.policy.encode(*self._inputs(step)), noise)

    def _seed(self, number: int, chunk_size: int) -> Tensor:
        return torch.full((1, chunk_size, self.policy.action_dim), float(number))

    def _inputs(self, step: int) -> Inputs:
        if self.policy.history == 1:
            return self._frames(step), self._state(step), [INSTRUCTION]
        steps = [max(0, each) for each in range(step + 1 - self.history, step + 1)]
        seen = [*map(self._frames, steps)]
        frames = {name: torch.stack([each[name] for each in seen], dim=1) for name in seen[0]}
        return frames, torch.stack([*map(self._state, steps)], dim=1), [INSTRUCTION]

    def _frames(self, step: int) -> dict[str, Tensor]:
        generator, features = torch.Generator().manual_seed(step), self.policy.config.input_features
        return {
            name: F.interpolate(torch.rand(1, 3, 4, 4, generator=generator), frame_size(features[key].shape))
            for name, key in self.policy.cameras.items()
        }

    def _state(self, step: int) -> Tensor:
        centre, spread = self.policy.typical(OBS_STATE, self.policy.state_dim)
        return centre + spread * (
            torch.rand(1, len(centre), generator=torch.Generator().manual_seed(step)) - 0.5
        )

    def _same(self, ours: Tensor, theirs: Tensor) -> bool:
        limit = TOLERANCE * float(theirs.abs().max())
        return ours.shape == theirs.shape and float((ours - theirs).abs().max()) <= limit


@contextmanager
def _trying() -> Iterator[None]:
    """A call that a type does not support may raise anything. A lack of memory says nothing of the type."""
    try:
        yield
    except (torch.OutOfMemoryError, MemoryError):
        raise
    except Exception:
        pass
