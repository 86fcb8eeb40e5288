"""The part of `Policy` that training, attacks and adaptation use: its losses and its components."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar

import torch
from lerobot.utils.constants import ACTION
from torch import Tensor, nn

from vla_robust.arithmetic.components import check_components
from vla_robust.errors import InputError
from vla_robust.policies.activations import Stack, checkpointed
from vla_robust.policies.capabilities import require
from vla_robust.policies.families import COMPONENTS
from vla_robust.policies.processing import Images, Processing
from vla_robust.policies.storage import Storage, plain_name
from vla_robust.policies.transfers import upload


class Trainable(Processing):
    causal: ClassVar[bool] = False
    """Whether no action's velocity depends on later ones, so that a loss need not compute those."""
    flow_matching: ClassVar[bool] = True
    component_prefixes: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """How the names of each component's weights begin."""
    batch_size: ClassVar[int] = 8
    """A batch size that suits training this family."""
    vision_rate: ClassVar[float] = 2.5e-4
    """The SGD rate for adapting the vision encoder online. SALT's paper needs 2.5e-6 for GR00T."""
    large: ClassVar[bool] = False
    """Whether it has `stacks`, trains with its frozen weights in bf16, and loads a mixture of types."""
    outside_autocast: ClassVar[tuple[str, ...]] = ()
    """How the names of the weights begin around which the model turns autocast off."""
    recomputes = False
    """True inside `recomputing`."""

    @cached_property
    def storage(self) -> Storage:
        return Storage()

    def widen(self) -> None:
        """As `float`. A `large` family remembers its types, and exports unchanged weights in those."""
        if self.large:
            self.storage.widen(self.lerobot)
        self.float()

    def narrowable(self) -> dict[str, Tensor]:
        """The frozen weights that lose nothing in bf16: autocast rounds them anyway, or they came in it.

        Norms and positions are left out, since the sums that they enter would be rounded with them.
        """
        tables = {each.weight for each in self.modules() if isinstance(each, nn.Embedding)}
        return {
            plain_name(name): weight
            for name, weight in self.lerobot.named_parameters()
            if weight.ndim > 1
            and not (weight.requires_grad or name.startswith(self.outside_autocast))
            and not re.search("pos(ition)?_embed", name)
            and (weight not in tables or self.storage.types.get(name) == torch.bfloat16)
        }

    def stacks(self, cameras: int) -> list[Stack]:
        """The layers whose activations fill a training step's memory. Only `lerobot` may be read."""
        return []

    @contextmanager
    def recomputing(self) -> Iterator[None]:
        """Gradient checkpointing, for the forward passes inside. The gradients stay the same."""
        self.recomputes = True
        try:
            with checkpointed(self._recomputed_layers()):
                yield
        finally:
            self.recomputes = False

    def loss(
        self,
        frames: Images,
        state: Tensor,
        instructions: Sequence[str],
        actions: Tensor,
        *,
        is_pad: Tensor | None = None,
        stale: Mapping[str, Tensor] | None = None,
        padding: Mapping[str, Tensor] | None = None,
        generator: torch.Generator,
    ) -> Tensor:
        """The family's own training loss for `actions`, B × H × A in the robot's units.

        The inputs cover the policy's `window`. `is_pad` marks the actions that do not count, `padding` the
        frames and states beyond an episode's ends, by their keys, and `stale` each camera's samples with an
        old frame. The noise and then the flow time are drawn from `generator`, which is on the CPU so that
        every device sees the same numbers.
        """
        batch = self.preprocess(frames, state, instructions, actions)
        self._indicate(batch, stale or {})
        if is_pad is not None:
            batch[f"{ACTION}_is_pad"] = is_pad.to(self.device)
        noise = torch.randn(len(actions), *self.noise_shape, generator=generator)
        time = self._flow_time(torch.rand(len(actions), generator=generator))
        return self._loss(batch, noise.to(self.device), time.to(self.device), generator)

    def cached_loss(self, encoding: Any, target: Tensor, noise: Tensor, time: Tensor) -> Tensor:
        """The family's loss for a normalised `target`, B × L × A, over a chunk's first L steps.

        `noise` is n × `noise_shape`, and `time` has n entries in the family's own convention. An encoding
        and target of one observation serve any n. The rest of the chunk is filled with zeros.
        """
        steps, width = target.shape[1:]
        noise = noise[:, :steps] if self.causal else noise
        padded = nn.functional.pad(target.float(), (0, noise.shape[2] - width, 0, noise.shape[1] - steps))
        noise, time = upload(noise.float(), self.device), upload(time.float(), self.device)
        errors = self._flow_errors(encoding, padded.expand_as(noise), noise, time)
        return self._penalty(errors[:, :steps, :width].float()).mean()

    def training_times(self, uniform: Tensor) -> Tensor:
        """Times as training draws them, one for each uniform draw."""
        return self._flow_time(uniform)

    def adaptation_times(self, uniform: Tensor) -> Tensor:
        """The flow times of one SALT step, one for each uniform draw: by default evenly spaced."""
        return torch.linspace(0.001, 1, len(uniform))

    def components(self) -> dict[str, list[nn.Module]]:
        """The modules of `vision`, `vlm` and `expert`. Every parameter is in exactly one of them."""

        def under(module: nn.Module, path: str, prefixes: tuple[str, ...]) -> list[nn.Module]:
            if path.startswith(prefixes):
                return [module]
            children = module.named_children()
            return [each for name, child in children for each in under(child, f"{path}{name}.", prefixes)]

        return {name: under(self.lerobot, "", self.component_prefixes.get(name, ())) for name in COMPONENTS}

    def idle_modules(self) -> list[nn.Module]:
        """Modules that no action depends on, and that therefore never train."""
        return []

    def robot_modules(self) -> list[nn.Module]:
        """Modules that a new robot needs trained and LoRA cannot adapt. They train in full beside it."""
        return []

    def adaptable_layers(self) -> list[nn.Linear]:
        """The expert's projections that decide which visual tokens it reads: those that SALT adapts."""
        return []

    def vision_blocks(self, frames: Images) -> dict[str, list[Tensor]]:
        """Run the vision encoder alone, on any of the cameras. Each block gives B × patches × width."""
        raise NotImplementedError

    def set_trainable(self: Any, components: Collection[str]) -> None:
        """Train these components and freeze the rest, whatever the checkpoint's own flags say."""
        check_components("train", components, COMPONENTS)
        require(self, ["loss", "components"], "Training", "It can be evaluated, calibrated and exported.")
        for name, modules in self.components().items():
            for module in modules:
                module.requires_grad_(name in components)
        for module in self.idle_modules():
            module.requires_grad_(False)
        if not any(weight.requires_grad for weight in self.parameters()):
            raise InputError(f"A {self.family} policy has no weights in train={components}. Choose others.")

    def after_update(self) -> None:
        """Called after each step of the optimizer."""

    def _recomputed_layers(self) -> list[nn.Module]:
        return [layer for stack in self.stacks(1) if stack.recomputed for layer in stack.layers]

    def _loss(self, batch: dict[str, Any], noise: Tensor, time: Tensor, generator: torch.Generator) -> Tensor:
        """Any further draw comes from `generator`."""
        return self.lerobot(batch, noise=noise, time=time)[0]

    def _flow_errors(self, encoding: Any, target: Tensor, noise: Tensor, time: Tensor) -> Tensor:
        """The predicted velocity minus the true one. `target` and the result have the shape of `noise`."""
        raise NotImplementedError

    def _flow_time(self, uniform: Tensor) -> Tensor:
        """Turn uniform draws into the family's distribution of training times."""
        return uniform

    def _penalty(self, errors: Tensor) -> Tensor:
        return errors.square()
