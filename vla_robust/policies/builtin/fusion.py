"""Pocket's stand-in for a VLM: it joins visual tokens, instruction and state into the expert's context."""

import re
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import torch
from einops import rearrange, reduce, repeat
from torch import Tensor, nn
from torch.nn import functional as F

from vla_robust.policies.builtin.vision import GRID
from vla_robust.policies.transfers import upload

VOCABULARY = 1024
TEXT_WIDTH = 32
KEYPOINT_WIDTH = 8
SUMMARY_TOKENS = 4
POOLED_GRID = 4


@lru_cache(maxsize=4096)
def word_ids(instruction: str) -> tuple[int, ...]:
    """Words and word pairs, hashed, so that there is no tokenizer to download and word order counts."""
    words = re.findall(r"\w+", instruction.lower())
    pieces = [*words, *map(" ".join, pairwise(words))]
    return tuple(zlib.crc32(piece.encode()) % VOCABULARY for piece in pieces)


class CameraReader(nn.Module):
    """Looks through one camera's tokens for what the instruction names."""

    def __init__(self, vision_width: int, keypoints: int, width: int) -> None:
        super().__init__()
        self.modulation = nn.Linear(TEXT_WIDTH, 2 * vision_width)
        self.position = nn.Parameter(0.02 * torch.randn(GRID * GRID, vision_width))
        self.heat = nn.Linear(vision_width, keypoints)
        self.describe = nn.Linear(vision_width, KEYPOINT_WIDTH)
        self.project = nn.Linear(vision_width, width)
        self.pooled_position = nn.Parameter(0.5 * torch.randn(POOLED_GRID**2, width))

    def forward(self, tokens: Tensor, text: Tensor) -> tuple[Tensor, Tensor]:
        """Returns keypoints (B, keypoints × 8), each a place and its look, and tokens (B, 16, width)."""
        scale, shift = self.modulation(text)[:, None].chunk(2, dim=-1)
        tokens = F.relu((tokens + self.position) * (1 + scale) + shift)
        weights = (3 * self.heat(tokens)).softmax(dim=1)
        axis = torch.linspace(-2, 2, GRID, device=tokens.device)
        places = F.pad(torch.cartesian_prod(axis, axis), (0, KEYPOINT_WIDTH - 2))
        # A look adds to its cell's place, which locates an object more finely than the grid.
        keypoints = weights.mT @ (places + self.describe(tokens))
        pooled = reduce(tokens, "b (h i w j) c -> b (h w) c", "mean", h=POOLED_GRID, w=POOLED_GRID, i=2, j=2)
        return keypoints.flatten(1), self.project(pooled) + self.pooled_position


class Fusion(nn.Module):
    def __init__(self, cameras: int, state_dim: int, vision_width: int, keypoints: int, width: int) -> None:
        super().__init__()
        self.words = nn.EmbeddingBag(VOCABULARY, TEXT_WIDTH, mode="sum")
        nn.init.normal_(self.words.weight, std=0.3)
        self.text_norm = nn.LayerNorm(TEXT_WIDTH)
        self.state = nn.Linear(state_dim, TEXT_WIDTH)
        self.readers = nn.ModuleList(CameraReader(vision_width, keypoints, width) for _ in range(cameras))
        self.summary = nn.Sequential(
            nn.Linear(cameras * keypoints * KEYPOINT_WIDTH + 2 * TEXT_WIDTH, 256),
            nn.GELU(),
            nn.Linear(256, 256),
            nn.GELU(),
            nn.Linear(256, SUMMARY_TOKENS * width),
        )
        self.norm = nn.LayerNorm(width)

    def forward(
        self, tokens: Sequence[Tensor], state: Tensor, instructions: Sequence[str], keep: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Returns the context (B, n, width), and which of its tokens may be read (B, n).

        Args:
            tokens: each camera's visual tokens.
            keep: (B, cameras); a camera that is False has no effect on the result. None keeps all.
        """
        text = self._text(instructions, state.device)
        keypoints, pooled = zip(
            *(read(t, text) for read, t in zip(self.readers, tokens, strict=True)), strict=True
        )
        points, readable = torch.stack(keypoints, dim=1), None
        if keep is not None:
            points = points * keep[..., None]
            readable = F.pad(
                repeat(keep, "b c -> b (c n)", n=POOLED_GRID**2), (SUMMARY_TOKENS, 0), value=True
            )
        summary = self.summary(torch.cat([points.flatten(1), self.state(state), text], dim=-1))
        context = torch.cat([rearrange(summary, "b (n d) -> b n d", n=SUMMARY_TOKENS), *pooled], dim=1)
        return self.norm(context), readable

    def _text(self, instructions: Sequence[str], device: torch.device) -> Tensor:
        ids = [word_ids(instruction) for instruction in instructions]
        flat = upload(torch.tensor([i for row in ids for i in row], dtype=torch.long), device)
        offsets = upload(torch.tensor([0, *map(len, ids[:-1])]).cumsum(0), device)
        return self.text_norm(self.words(flat, offsets))
