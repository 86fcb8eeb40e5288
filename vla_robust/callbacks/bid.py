"""Bidirectional decoding (Liu et al., ICLR 2025): sample many chunks and execute the best."""

from typing import NamedTuple

import torch
from torch import Tensor

from vla_robust.control import Controller, Method, Replan
from vla_robust.control.hooks import check_leftover
from vla_robust.control.replan import encode
from vla_robust.core.numbers import flag, real_number, whole_number
from vla_robust.errors import InputError
from vla_robust.policies import Policy, PolicyInfo


class Ranking(NamedTuple):
    shortlist: Tensor
    """Indices of candidates, by rising backward cost. The other fields are in this order."""
    backward: Tensor
    positive: Tensor
    negative: Tensor

    @property
    def chosen(self) -> int:
        return int(self.shortlist[(self.backward + self.positive - self.negative).argmin()])


def backward_cost(chunks: Tensor, leftover: Tensor, decay: float) -> Tensor:
    """Σ ρᵗ ‖aₜ − pₜ‖ / Σ ρᵗ over the leftover p, for chunks of N × H × A."""
    weights = decay ** torch.arange(len(leftover), device=chunks.device)
    return ((chunks[:, : len(leftover)] - leftover).norm(dim=-1) * weights).sum(dim=1) / weights.sum()


def rank(
    strong: Tensor,
    weak: Tensor | None,
    leftover: Tensor | None,
    decay: float,
    mode_size: int,
    official_contrast: bool = False,
) -> Ranking:
    """Keep the ⌊N / K⌋ chunks that best continue the leftover, and contrast them with the other samples."""

    def shortlist(chunks: Tensor) -> tuple[Tensor, Tensor]:
        if leftover is None:
            return chunks.new_zeros(len(chunks)), torch.arange(len(chunks), device=chunks.device)
        costs, order = backward_cost(chunks, leftover, decay).sort(stable=True)
        return costs[: len(chunks) // mode_size], order[: len(chunks) // mode_size]

    def distances(first: Tensor, second: Tensor) -> Tensor:
        """Row i holds the distances from `first[i]`, in rising order."""
        return (first[:, None] - second).norm(dim=-1).mean(dim=-1).sort(dim=1).values

    backward, kept = shortlist(strong)
    strong, nearest = strong[kept], len(kept) // 2
    positive = distances(strong, strong)[:, 1 : nearest + 1].mean(dim=1)
    if weak is None:
        return Ranking(kept, backward, positive, torch.zeros_like(positive))
    weak = weak[shortlist(weak)[1]]
    contrast = distances(weak, strong) if official_contrast else distances(strong, weak)
    return Ranking(kept, backward, positive, contrast[:, :nearest].mean(dim=1))


class BID(Method):
    """The defaults are those of SALT's paper. All candidates come in one batch from one encoding.

    Args:
        candidates, decay, mode_size: N, ρ and K.
        weak: whether to contrast with the controller's weak policy too.
        official_contrast: the authors' code credits candidate i with the distance from weak sample i to the
            candidates. Our default is the distance from candidate i to the weak samples.
    """

    interleaves = True

    def __init__(
        self,
        *,
        candidates: int = 16,
        decay: float = 0.5,
        mode_size: int = 3,
        weak: bool = True,
        official_contrast: bool = False,
    ) -> None:
        self.candidates = whole_number("candidates", candidates, 2, 1024)
        self.decay = real_number("decay", decay, 0, 1)
        self.mode_size = whole_number("mode_size", mode_size, 1, 512)
        self.weak, self.official_contrast = flag("weak", weak), flag("official_contrast", official_contrast)
        if self.candidates < 2 * self.mode_size:
            raise InputError(
                f"candidates={candidates} with mode_size={mode_size} leaves fewer than two chunks to "
                f"compare. Draw at least {2 * mode_size}."
            )

    def needs_capabilities(self) -> tuple[str, ...]:
        return ("noise",)

    def needs_weak_policy(self) -> bool:
        return self.weak

    def check_policy(self, policy: Policy | PolicyInfo, executed_steps: int) -> None:
        check_leftover(self, policy, executed_steps)

    def on_encoding(self, controller: Controller, replan: Replan) -> None:
        policy, weak_policy, weak = controller.policy, controller.weak_policy, None
        rng = controller.rng("candidates", replan.index)
        noise, weak_noise = policy.draw_noise(2 * self.candidates, rng).chunk(2)
        strong = policy.sample(replan.encoding, noise).float()
        if self.weak and not replan.override.replaced:  # Those tokens mean nothing to another encoder.
            assert weak_policy
            encoding = encode(weak_policy, replan.observation, replan.override)
            weak = weak_policy.sample(encoding, weak_noise).float()
        chosen = rank(
            strong, weak, replan.leftover, self.decay, self.mode_size, self.official_contrast
        ).chosen
        # With the noise, an adapter later in the stack redraws this candidate and not another.
        replan.chunk, replan.noise = strong[chosen], noise[chosen : chosen + 1]
