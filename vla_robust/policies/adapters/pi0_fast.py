"""π0-FAST: a PaliGemma that writes a chunk as text, "Action: ", FAST's codes and "|".

The codes are a byte-pair encoding of one character for each of the chunk's cosine coefficients.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from lerobot.policies.pi0_fast.configuration_pi0_fast import PI0FastConfig
from lerobot.policies.pi0_fast.modeling_pi0_fast import PI0FastPolicy
from torch import Tensor, nn

from vla_robust.arithmetic.components import PREFIXES
from vla_robust.errors import InputError
from vla_robust.policies.adapters.generic.adapter import Generic
from vla_robust.policies.base import Encoding
from vla_robust.policies.trainable import Trainable


class Pi0Fast(Generic):
    """It runs through LeRobot's own decoding loop, as any generic type does. It has no `expert`."""

    config_class = PI0FastConfig
    model_class = PI0FastPolicy
    component_prefixes = PREFIXES["pi0_fast"]
    components = Trainable.components
    set_trainable = Trainable.set_trainable

    @classmethod
    def offers(cls) -> frozenset[str]:
        return super().offers() | {"components", "action_tokens"}

    @classmethod
    def configure(cls, entries: Mapping[str, Any], origin: str) -> Any:
        """LeRobot inverts the cosine transform over `n_action_steps`, although it was taken over the whole
        chunk. With fewer, all of the chunk's motion would be squeezed into them, and magnified."""
        config = super().configure(entries, origin)
        config.n_action_steps = config.chunk_size
        return config

    def sample_tokens(
        self, encoding: Encoding, noise: Tensor, choose: Callable[[Tensor], int], attention: float = 1.0
    ) -> Tensor | None:
        self.verify()  # The check at first use must not see the hooks.
        paligemma, writer = self.lerobot.model.paligemma_with_expert.paligemma, _Writer(self.lerobot, choose)
        try:
            with (
                _attention_temperature(paligemma.model.vision_tower, attention),
                paligemma.lm_head.register_forward_hook(writer),
            ):
                chunk = self.sample(encoding, noise)
        except _NoChunkError:
            return None
        return chunk if self._whole(writer.codes) else None

    def _whole(self, codes: Sequence[int]) -> bool:
        """LeRobot pads or cuts a wrong count, which gives coefficients to the wrong joints, takes half a
        character for a coefficient of 65,533, and answers a word with the middle of the training data."""
        known = self.lerobot.action_tokenizer.bpe_tokenizer
        if not all(0 <= code < len(known) for code in codes):
            return False
        text, count = known.decode(codes), self.config.chunk_size * self.config.action_feature.shape[0]
        return len(text) == count and "\N{REPLACEMENT CHARACTER}" not in text

    def _sample(self, encoding: Any, noise: Tensor) -> Tensor:
        decode = self.lerobot.decode_actions_with_fast

        def without_guesses(written: Sequence[Tensor], **sizes: int) -> np.ndarray:
            chunks = decode(written, **sizes)
            if self.on_arm:
                chunks[[not self._whole(codes.tolist()) for codes in written]] = np.nan
            return chunks

        try:
            with patch.object(self.lerobot, "decode_actions_with_fast", without_guesses):
                return super()._sample(encoding, noise)
        except AssertionError as error:
            if "Token sequence" not in str(error):
                raise
            raise InputError(
                f"This pi0_fast policy wrote text that is no chunk, and LeRobot refuses it ({error}). A "
                "strong fault can cause that. To evaluate what LeRobot decodes from such text, set "
                "validate_action_token_prefix to false in a copy's config.json."
            ) from error


class _NoChunkError(Exception):
    """The model wrote a token that has no place in a chunk."""


class _Writer:
    """A hook on the text head, which leaves LeRobot's loop only the chosen token to pick."""

    def __init__(self, model: Any, choose: Callable[[Tensor], int]) -> None:
        words = model._paligemma_tokenizer
        self.codes: list[int] = []
        self._choose, self._ended = choose, False
        self._opening = words.encode("Action: ", add_special_tokens=False)
        self._end = words.convert_tokens_to_ids("|")
        # The codes count down from this token.
        self._last = words.vocab_size - 1 - model.config.fast_skip_tokens
        self._first = self._last + 1 - len(model.action_tokenizer.bpe_tokenizer)

    def __call__(self, head: nn.Module, inputs: object, logits: Tensor) -> Tensor:
        token = int(logits[0, -1].argmax())
        if self._opening:
            if token != self._opening.pop(0):
                raise _NoChunkError
        elif self._ended or token == self._end:
            self._ended = True
        elif self._first <= token <= self._last:
            token = self._first + self._choose(logits[0, -1, self._first : self._last + 1].float().cpu())
            self.codes.append(self._last - token)
        else:
            raise _NoChunkError
        only = torch.full_like(logits, -torch.inf)
        only[..., token] = 0
        return only


@contextmanager
def _attention_temperature(vision_tower: Any, temperature: float) -> Iterator[None]:
    scales = {layer.self_attn: layer.self_attn.scale for layer in vision_tower.encoder.layers}
    try:
        for attention, scale in scales.items():
            attention.scale = scale / temperature
        yield
    finally:
        for attention, scale in scales.items():
            attention.scale = scale
