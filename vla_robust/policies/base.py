"""The one interface over policies."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from huggingface_hub import save_torch_state_dict
from lerobot.utils.constants import OBS_STATE
from torch import Tensor

from vla_robust.errors import InputError, check_choice
from vla_robust.policies.attention import Layers, attending
from vla_robust.policies.building import Buildable
from vla_robust.policies.capabilities import require
from vla_robust.policies.dropout import generator_from, global_draws_from
from vla_robust.policies.override import NO_OVERRIDE, Override
from vla_robust.policies.processing import Images
from vla_robust.policies.trainable import Trainable
from vla_robust.policies.transfers import upload

Inputs = tuple[dict[str, Tensor], Tensor, list[str]]
"""The arguments of `Policy.encode`."""


@dataclass(frozen=True)
class Encoding:
    """A batch of observations, as a family's action expert reads it.

    Sampling leaves it unchanged, and it does not depend on the policy's `adaptable_layers`.
    """

    tokens: Mapping[str, Tensor]
    """Camera name to its visual tokens as they enter the VLM: B × tokens × width."""
    attention_bias: Mapping[str, float] = field(default_factory=dict, kw_only=True)
    """The `attention` of the `Override` that it was made with. Sampling applies it, and losses do not."""

    @property
    def interface_tokens(self) -> Mapping[str, Tensor]:
        """Those that SALT's gate reads. In a backbone that fuses vision and language, they are its output."""
        return self.tokens

    @property
    def embeddings(self) -> Mapping[str, Tensor]:
        """All that each camera's pixels pass on, which is what an `Override` replaces."""
        return self.tokens


@dataclass(frozen=True)
class _Batch(Encoding):
    """The encoding of a policy that only has `predict`. It has no tokens."""

    batch: dict[str, Any]


class Policy(Buildable, Trainable):
    """Raw frames, state and instruction in; chunks out.

    A family supplies `config_class`, `model_class` and `predict`. Each further hook that it overrides, here
    or in `Trainable`, adds to what it `offers`. Sizes and units are in `Processing`.

    B is the batch, H the chunk size and A the action width. Frames map a camera to floats in 0..1,
    B × 3 × height × width. The state is B × its width, in the robot's units. For a `history` T above 1,
    both have an axis of T after B, oldest first.
    """

    stochastic: ClassVar[bool] = True
    """Whether a chunk depends on its noise."""
    batchable: ClassVar[bool] = True
    """Whether a chunk depends on its own observation and noise alone, and not on the rest of its batch."""
    maskable: ClassVar[bool] = False
    """Whether a camera can be left out exactly."""
    compiler: Any = None
    """A backend of `torch.compile`, such as "inductor", for the steps of flow matching. None is eager."""
    on_arm = False
    """Whether its chunks go to a real arm. One that the model failed to give is then NaN, and not a guess."""
    calls = 0
    """How many chunks a `stateful` policy has given since `reset`."""
    _bias: Tensor | None = None

    @property
    def stateful(self) -> bool:
        """Whether a chunk depends on earlier calls. It must then be asked once at each replan, in order."""
        return False

    @property
    def expected_steps(self) -> int | None:
        """How many actions of each chunk a `stateful` policy takes to have been executed, if it does."""
        return None

    def reset(self) -> None:
        """An episode starts. A `stateful` policy extends this to forget the last one."""
        self.calls = 0

    def resume(self) -> None:
        """The robot was held, so what a `stateful` policy planned before that was not executed."""

    def predict(self, batch: dict[str, Any]) -> Tensor:
        """Normalised chunks, B × H × A, for what `preprocess` gives. It may draw from torch's own generator.

        A family that splits this into `_encode` and `_sample` need not have it.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `predict`.")

    @classmethod
    def offers(cls) -> frozenset[str]:
        """The family's capabilities, from the hooks that it overrides and the flags that it sets."""

        def has(hook: str) -> bool:
            return getattr(cls, hook) is not getattr(Policy, hook)

        offered = {
            "noise": has("_sample") and cls.stochastic,
            "tokens": has("_encode"),
            "masking": cls.maskable,
            "vision_blocks": has("vision_blocks"),
            "components": has("components") or cls.component_prefixes,
            "loss": has("_loss") or has("_flow_errors"),
            "gradients": has("_flow_errors"),
            "flow": has("_flow_errors") and cls.flow_matching,
            "adaptable_layers": has("adaptable_layers"),
            "batching": has("_sample") and cls.batchable,
            "action_tokens": has("sample_tokens"),
            "attention": has("attention_layers"),
        }
        return frozenset(name for name in offered if offered[name])

    @property
    def capabilities(self) -> frozenset[str]:
        """What the family `offers`, unless this policy was configured without it."""
        return self.offers() if self.adaptable_layers() else self.offers() - {"adaptable_layers"}

    @property
    def attends_to(self) -> tuple[str, ...]:
        """The inputs beside the cameras that have a share of its attention."""
        return self.attention_inputs(self.config)

    def encode(
        self, frames: Images, state: Tensor, instructions: Sequence[str], override: Override = NO_OVERRIDE
    ) -> Encoding:
        """Preprocess and encode, differentiably down to the pixels. Spare cameras are ignored."""
        self._check_override(override)
        batch = self.preprocess(frames, state, instructions)
        self._indicate(batch, dict.fromkeys(override.stale, torch.ones(len(state))))
        encoding = self._encode(batch, override)
        return replace(encoding, attention_bias=override.attention) if override.attention else encoding

    def draw_noise(self, count: int, rng: np.random.Generator) -> Tensor:
        """`count` × `noise_shape`. It is drawn on the CPU, so that every device gets the same."""
        return torch.from_numpy(rng.standard_normal((count, *self.noise_shape), np.float32))

    def sample(self, encoding: Encoding, noise: Tensor) -> Tensor:
        """Normalised chunks, B × H × A, from noise of B × `noise_shape`.

        An encoding of one observation serves any number of noise samples.
        """
        if noise.shape[1:] != self.noise_shape:
            raise InputError(f"The noise is {tuple(noise.shape)}. Give batch × {self.noise_shape}.")
        if self.stateful:
            self.calls += len(noise)
        with attending(self, encoding, None) if encoding.attention_bias else nullcontext():
            chunks = self._sample(encoding, upload(noise.float(), self.device))
        return chunks if self._bias is None else chunks + self._bias

    def sample_tokens(
        self, encoding: Encoding, noise: Tensor, choose: Callable[[Tensor], int], attention: float = 1.0
    ) -> Tensor | None:
        """As `sample`, for one observation and a policy that writes its chunk as tokens.

        `choose` gets the logits of the action vocabulary, on the CPU, and gives the index of the next token.
        The vision encoder's attention logits are divided by `attention`. None if no whole chunk is written.
        """
        raise NotImplementedError

    def attention_shares(self, encoding: Encoding, noise: Tensor) -> dict[str, Tensor]:
        """Each input's share of the attention that the action tokens pay to all inputs. Each has shape B.

        It is pooled over layers, heads, action tokens and denoising steps. `noise` has B samples.
        """
        require(self, ["attention"], "Measuring attention")
        paid: dict[str, Tensor] = {}
        with attending(self, encoding, paid):
            self._sample(encoding, upload(noise.float(), self.device))
        total = torch.stack([*paid.values()]).sum(dim=0)
        return {name: (paid.get(name, 0) / total).cpu() for name in (*self.cameras, *self.attends_to)}

    def attention_layers(self, encoding: Any) -> Layers:
        """The modules in which the action tokens attend to the inputs, and which of their keys are whose."""
        return {}

    @contextmanager
    def biased(self, bias: Tensor) -> Iterator[None]:
        """A stress test: meanwhile, every chunk that anybody samples is off by these A normalised values."""
        self._bias = bias.to(self.device)
        try:
            yield
        finally:
            self._bias = None

    def verify(self) -> None:
        """Refuse a loaded policy whose actions cannot be reproduced."""

    def save_model(self, folder: Path, weights: dict[str, Tensor]) -> None:
        """Write the config and these weights."""
        self.config.save_pretrained(folder)
        save_torch_state_dict(weights, folder, max_shard_size="1TB")

    def _check_override(self, override: Override) -> None:
        for name in (*override.replaced, *override.masked):
            check_choice("camera to override", name, self.cameras)
        if override.masked:
            require(self, ["masking"], "Masking a camera")
        if override.replaced:
            require(self, ["tokens"], "Replacing a camera's tokens")
        for name in override.attention:
            require(self, ["attention"], "Reweighting attention")
            check_choice("input to reweight", name, (*self.cameras, *self.attends_to))

    def _encode(self, batch: dict[str, Any], override: Override) -> Encoding:
        return _Batch({}, batch)

    def _sample(self, encoding: Any, noise: Tensor) -> Tensor:
        """The noise seeds whatever `predict` draws, so that an episode still follows from its seed."""
        chunks, shape = [], (len(encoding.batch[OBS_STATE]), self.chunk_size, self.action_dim)
        for part in noise.split(shape[0]):
            with global_draws_from(generator_from(part), self.device):
                chunks.append(self.predict(dict(encoding.batch)))
            if chunks[-1].shape != shape:
                raise InputError(
                    f"{type(self).__name__}.predict gave {tuple(chunks[-1].shape)}. "
                    f"Return batch × chunk_size × action_dim, here {shape}."
                )
        return torch.cat(chunks).to(self.device)
