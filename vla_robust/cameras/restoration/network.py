"""The network of `restore`. It sees one frame and nothing else: no stored frame, and no earlier one.

A U-Net restores the frame at up to 96 pixels a side. Light stages then double the size until it is the
camera's, each from the detail that the frame has at that size. So the same weights serve any resolution.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

LONGEST_SIDE = 96
WIDTHS, DETAIL_WIDTHS = (32, 48, 80), (32, 16)
SUMMARY, CARRIED, HEADS = 64, 8, 4
LEAST_SPREAD = 0.02


class Block(nn.Module):
    """Two convolutions with a shortcut. A summary of the whole frame may scale and shift their channels."""

    def __init__(self, width: int, steered: bool = False) -> None:
        super().__init__()
        self.first, self.second = _conv(width, width), _zeroed(_conv(width, width))
        self.steer = _zeroed(nn.Linear(SUMMARY, 2 * width)) if steered else None

    def forward(self, features: Tensor, summary: Tensor | None = None) -> Tensor:
        inner = self.first(features)
        if self.steer is not None:
            scale, shift = self.steer(summary)[..., None, None].chunk(2, dim=1)
            inner = torch.addcmul(shift, inner, 1 + scale)
        return features + self.second(F.silu(inner))


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.project = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.out = _zeroed(nn.Linear(width, width))

    def forward(self, features: Tensor) -> Tensor:
        projected = self.project(self.norm(rearrange(features, "b c h w -> b (h w) c")))
        query, key, value = rearrange(projected, "b n (part head c) -> part b head n c", part=3, head=HEADS)
        read = (query @ key.mT / math.sqrt(key.shape[-1])).softmax(dim=-1) @ value
        read = self.out(rearrange(read, "b head n c -> b n (head c)"))
        return features + rearrange(read, "b (h w) c -> b c h w", h=features.shape[2])


class Detail(nn.Module):
    """Doubles the size of an estimate. It computes at the smaller size, on blocks of 2 × 2 pixels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter, self.block = _conv(12 + 6 + CARRIED, width), Block(width, steered=True)
        self.leave = _zeroed(_conv(width, 16))

    def forward(
        self, small: Tensor, detail: Tensor, estimate: Tensor, carried: Tensor, summary: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`small` is the standardised frame at the estimate's size, and `detail` what the next size adds."""
        inputs = torch.cat([F.pixel_unshuffle(3 * detail, 2), small, 4 * estimate - 2, carried], dim=1)
        features = self.block(self.enter(_channels_last(inputs)), summary)
        added, gain = F.pixel_shuffle(self.leave(features), 2).float().split([3, 1], dim=1)
        return 0.05 * added + 0.2 * gain * detail, features[:, :CARRIED]


@dataclass(frozen=True)
class Reading:
    """What the encoder makes of a batch. It is enough to judge the frames, so clean ones cost no more."""

    score: Tensor
    """For each frame, the log odds that it is distorted."""
    size: tuple[int, int]
    sizes: list[Tensor]
    """The frames at each size, smallest first."""
    details: list[Tensor]
    mean: Tensor
    spread: Tensor
    features: list[Tensor]
    summary: Tensor


class RestorerNetwork(nn.Module):
    """Frames are B × 3 × height × width, in 0..1. Untrained, it returns them as they are."""

    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = WIDTHS
        self.enter = _conv(4 * 6 + 6 + 2, fine)
        self.down = nn.ModuleList([_conv(fine, middle, stride=2), _conv(middle, coarse, stride=2)])
        bottom = nn.Sequential(Block(coarse), Attention(coarse))
        self.encoders = nn.ModuleList([Block(fine), Block(middle), bottom])
        pooled = 2 * (fine + coarse)
        self.summarise = nn.Sequential(nn.LayerNorm(pooled), nn.Linear(pooled, SUMMARY), nn.SiLU())
        self.judge = nn.Linear(SUMMARY, 1)
        self.bottom = Block(coarse, steered=True)
        self.up = nn.ModuleList([nn.Conv2d(coarse, 4 * middle, 1), nn.Conv2d(middle, 4 * fine, 1)])
        self.decoders = nn.ModuleList([Block(middle, steered=True), Block(fine, steered=True)])
        self.leave = _zeroed(_conv(fine, 4 * 5))
        self.stages = nn.ModuleList(Detail(width) for width in DETAIL_WIDTHS)

    @classmethod
    def of(cls, weights: Mapping[str, Tensor]) -> Self:
        """On the weights' device. It draws no random number."""
        with torch.device("meta"):
            network = cls()
        network.load_state_dict({name: weight.float() for name, weight in weights.items()}, assign=True)
        return network

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The restored frames, not clamped, and their scores."""
        reading = self.read(frames)
        return self.restore(reading), reading.score

    def read(self, frames: Tensor) -> Reading:
        height, width = frames.shape[2:]
        halvings = max(0, math.ceil(math.log2(max(height, width) / LONGEST_SIDE)))
        unit = 2 ** (halvings + 1)
        if height % unit or width % unit:
            frames = F.pad(frames, (0, -width % unit, 0, -height % unit), mode="replicate")
        sizes, details = [frames], list[Tensor]()
        for _ in range(halvings):
            sizes.insert(0, F.avg_pool2d(sizes[0], 2))
            details.insert(0, sizes[1] - _doubled(sizes[0]))
        small = sizes[0]
        mean = small.mean(dim=(2, 3), keepdim=True)
        spread = (small - mean).square().mean(dim=(1, 2, 3), keepdim=True).sqrt() + LEAST_SPREAD
        blocks = F.pixel_unshuffle(torch.cat([4 * small - 2, (small - mean) / spread], dim=1), 2)
        features, current = (
            [],
            self.enter(_channels_last(torch.cat([blocks, _context(blocks, details)], dim=1))),
        )
        for level, encoder in enumerate(self.encoders):
            current = encoder(self.down[level - 1](current) if level else current)
            features.append(current)
        pooled = [
            each for seen in (features[0], current) for each in (seen.abs().mean((2, 3)), seen.amax((2, 3)))
        ]
        summary = self.summarise(torch.cat(pooled, dim=1))
        score = self.judge(summary)[:, 0].float()
        return Reading(score, (height, width), sizes, details, mean, spread, features, summary)

    def restore(self, reading: Reading) -> Tensor:
        summary, mean, spread, small = reading.summary, reading.mean, reading.spread, reading.sizes[0]
        current = self.bottom(reading.features[-1], summary)
        for up, decoder, skipped in zip(self.up, self.decoders, reading.features[-2::-1], strict=True):
            larger = F.pixel_shuffle(up(current), 2)[..., : skipped.shape[2], : skipped.shape[3]]
            current = decoder(skipped + larger, summary)
        added, faded, gain = F.pixel_shuffle(self.leave(current), 2).float().split([3, 1, 1], dim=1)
        estimate = small + 0.2 * (added + gain * (small - mean) / spread) + faded * (0.5 - small)
        carried = current[:, :CARRIED]
        for level, detail in enumerate(reading.details):
            stage, standard = (
                self.stages[min(level, len(self.stages) - 1)],
                (reading.sizes[level] - mean) / spread,
            )
            change, carried = stage(standard, detail / spread, estimate, _doubled(carried), summary)
            estimate = _doubled(estimate) + detail + change
        return estimate[..., : reading.size[0], : reading.size[1]]


def as_batch(frames: Tensor) -> Tensor:
    """uint8 frames, B × height × width × 3, as the network takes them."""
    return rearrange(frames, "b h w c -> b c h w").contiguous() / 255


def _context(blocks: Tensor, details: list[Tensor]) -> Tensor:
    """Each block's place, and the energy of the detail that shrinking removed, which shows noise and blur."""
    count, _, height, width = blocks.shape
    rows, columns = (torch.linspace(-1, 1, side, device=blocks.device) for side in (height, width))
    place = torch.stack(torch.meshgrid(rows, columns, indexing="ij")).expand(count, -1, -1, -1)
    if not details:
        return F.pad(place, (0, 0, 0, 0, 0, 6))
    energies = [F.avg_pool2d(each.abs(), each.shape[2] // height) for each in (details[0], details[-1])]
    return torch.cat([place, (torch.cat(energies, dim=1) + 0.001).log() + 5], dim=1)


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1)


def _zeroed[Layer: nn.Module](layer: Layer) -> Layer:
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


def _doubled(frames: Tensor) -> Tensor:
    return F.interpolate(frames, scale_factor=2, mode="bilinear")


def _channels_last(features: Tensor) -> Tensor:
    return features.contiguous(memory_format=torch.channels_last)
