"""The precision in which a policy's weights are held while it trains, and that in which they were stored."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn


def plain_name(name: str) -> str:
    """A weight's name without the wrapper that LoRA puts around its layer."""
    return name.replace(".base_layer.", ".")


def widened_if_mixed(model: nn.Module, *parts: Iterable[Tensor]) -> nn.Module:
    """A fine-tune stores what it trained in fp32, but the weights of each of `parts` must share a type."""
    return model.float() if any(len({weight.dtype for weight in part}) > 1 for part in parts) else model


@dataclass
class Storage:
    """What it takes to write a frozen weight back bit for bit. Both fields go by plain names."""

    types: dict[str, torch.dtype] = field(default_factory=dict)
    """Those that the weights came in. Any other came in fp32."""
    originals: dict[str, Tensor] = field(default_factory=dict)
    """On the CPU: the weights that are held in bf16 for now, and that lost bits to it."""

    def widen(self, model: nn.Module) -> None:
        """Hold all weights in fp32, and undo `narrow`."""
        for name, weight in _weights(model):
            if name in self.originals:
                weight.data = self.exact(name, weight.data).to(weight.device, torch.float32)
                del self.originals[name]
            elif weight.dtype != torch.float32:
                self.types.setdefault(name, weight.dtype)
                weight.data = weight.data.float()

    def narrow(self, weights: Mapping[str, Tensor]) -> None:
        """Hold these in bf16. The model then runs only under autocast."""
        for name, weight in weights.items():
            if weight.dtype == torch.float32:
                if self.types.get(name) != torch.bfloat16 or not _fits(weight.data, torch.bfloat16):
                    self.originals[name] = weight.data.cpu()
                weight.data = weight.data.bfloat16()

    def exact(self, name: str, held: Tensor) -> Tensor:
        """The weight with the bits that `narrow` took, unless something has changed it since."""
        original = self.originals.get(name)
        unchanged = original is not None and torch.equal(original.to(held.dtype), held.cpu())
        return self.originals[name] if unchanged else held

    def as_stored(self, name: str, held: Tensor) -> Tensor:
        """In the type that it came in, if that loses nothing."""
        weight, dtype = self.exact(name, held), self.types.get(name)
        return weight.to("cpu", dtype) if dtype and _fits(weight, dtype) else weight


def _weights(model: nn.Module) -> Iterator[tuple[str, nn.Parameter]]:
    for name, weight in model.named_parameters():
        if weight.is_floating_point():
            yield plain_name(name), weight


def _fits(weight: Tensor, dtype: torch.dtype) -> bool:
    return torch.equal(weight.to(dtype).to(weight.dtype), weight)
