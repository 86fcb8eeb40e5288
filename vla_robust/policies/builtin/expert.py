"""Pocket's action expert: a flow-matching transformer that sees the world through cross-attention alone."""

import torch
from torch import Tensor, nn

from vla_robust.policies.builtin.vision import FeedForward

ACTIONS_PER_TOKEN = 2
TIME_FREQUENCIES = 8
TIME_FLOOR = 0.2


class Attention(nn.Module):
    """Residual attention from the action tokens to `context`, or to each other."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.q_proj = nn.Linear(width, width)
        self.k_proj = nn.Linear(width, width, bias=False)
        self.v_proj = nn.Linear(width, width)
        self.o_proj = nn.Linear(width, width)

    def forward(
        self, tokens: Tensor, context: Tensor | None = None, readable: Tensor | None = None
    ) -> Tensor:
        normed = self.norm(tokens)
        context = normed if context is None else context
        query, key, value = (
            projected.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for projected in (self.q_proj(normed), self.k_proj(context), self.v_proj(context))
        )
        # Written out because, at these sizes, the fused CPU kernel's backward pass is the slower.
        scores = query @ key.mT / query.shape[-1] ** 0.5
        if readable is not None:
            scores = scores.masked_fill(~readable[:, None, None], -torch.inf)
        read = scores.softmax(dim=-1) @ value
        return tokens + self.o_proj(read.transpose(1, 2).flatten(2))


class ExpertLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.cross_attn = Attention(width, heads)
        self.self_attn = Attention(width, heads)
        self.feed_forward = FeedForward(width)

    def forward(self, tokens: Tensor, context: Tensor, readable: Tensor | None) -> Tensor:
        return self.feed_forward(self.self_attn(self.cross_attn(tokens, context, readable)))


class Expert(nn.Module):
    def __init__(self, chunk_size: int, action_dim: int, width: int, layers: int, heads: int) -> None:
        super().__init__()
        self.action_in = nn.Linear(ACTIONS_PER_TOKEN * action_dim, width)
        self.time_in = nn.Linear(TIME_FREQUENCIES, width)
        self.position = nn.Parameter(0.5 * torch.randn(chunk_size // ACTIONS_PER_TOKEN, width))
        self.layers = nn.ModuleList(ExpertLayer(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.action_out = nn.Linear(width, ACTIONS_PER_TOKEN * action_dim)

    def forward(self, noisy: Tensor, time: Tensor, context: Tensor, readable: Tensor | None) -> Tensor:
        """The velocity (B, H, A) at `noisy` = (1 − time) · chunk + time · noise, with `time` (B,)."""
        time = time[:, None, None]
        waves = torch.cos(time * torch.arange(1, TIME_FREQUENCIES + 1, device=time.device) * torch.pi / 2)
        tokens = (
            self.action_in(noisy.reshape(len(noisy), len(self.position), -1))
            + self.time_in(waves)
            + self.position
        )
        for layer in self.layers:
            tokens = layer(tokens, context, readable)
        # The velocity is (noisy − chunk) / time. Written this way the network has only the chunk to guess,
        # and need not learn to carry the noise through at a gain that depends on time.
        return (noisy - self.action_out(self.norm(tokens)).reshape_as(noisy)) / time.clamp(min=TIME_FLOOR)
