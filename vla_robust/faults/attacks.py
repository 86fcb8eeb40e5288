"""The pixel attacks of Median Temporal Ensembling. They access a policy only through a gradient."""

import hashlib
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from vla_robust.core.atomic import atomic_file
from vla_robust.errors import InputError
from vla_robust.faults.effects import Effect, Feed

Pixels = Mapping[str, np.ndarray]
"""Camera name to the frames of one replan, oldest first: T × height × width × 3."""


PATCH_SHARE = 0.05
PATCH_ITERATIONS, PATCH_RATE = 400, 0.03


@dataclass(frozen=True)
class PGD(Effect):
    """Only holds the settings. PGD needs all frames at once, so `FaultRun.ascent` applies it last."""

    iterations: int = 50
    epsilon: float = 0.03

    def show(self, frame: np.ndarray, step: int, feed: Feed) -> np.ndarray:
        return frame.copy()


class Ascent:
    """L∞ PGD from a random start, with steps of 2.5 ε / iterations. ε is rounded down to grey levels.

    The caller gives `step` the gradient of its loss at `pixels`, `iterations` times, and then takes `frames`.
    """

    def __init__(
        self,
        frames: Pixels,
        cameras: Collection[str],
        epsilon: float,
        iterations: int,
        rng: np.random.Generator,
    ) -> None:
        self.iterations, self.rng = iterations, rng
        self._frames, self._radius = frames, math.floor(255 * epsilon)
        clean, radius = {name: frames[name].astype(np.float32) for name in cameras}, self._radius
        self._bounds = {
            name: ((each - radius).clip(min=0), (each + radius).clip(max=255)) for name, each in clean.items()
        }
        self._move({name: each + rng.uniform(-radius, radius, each.shape) for name, each in clean.items()})

    @property
    def pixels(self) -> Pixels:
        """Of the attacked cameras, in 0..1."""
        return {name: each / 255 for name, each in self._now.items()}

    def step(self, slopes: Pixels) -> None:
        size = 2.5 * self._radius / self.iterations
        self._move({name: each + size * np.sign(slopes[name]) for name, each in self._now.items()})

    @property
    def frames(self) -> Pixels:
        return {**self._frames, **{name: np.rint(each).astype(np.uint8) for name, each in self._now.items()}}

    def _move(self, to: Pixels) -> None:
        self._now = {name: each.clip(*self._bounds[name]).astype(np.float32) for name, each in to.items()}


@dataclass(frozen=True)
class Patch(Effect):
    """A square that covers `PATCH_SHARE` of the frame, at a random place where it stays for the episode.

    Without `pixels` it has yet to be optimised, by `iterations` signed steps of `rate`.
    """

    iterations: int = PATCH_ITERATIONS
    rate: float = PATCH_RATE
    pixels: np.ndarray | None = field(default=None, compare=False)

    def show(self, frame: np.ndarray, step: int, feed: Feed) -> np.ndarray:
        if self.pixels is None:
            raise RuntimeError("The patch has not been optimised for a policy.")
        rows, columns = patch_place(frame.shape[:2], feed.rng("patch", self.camera))
        shown, side = frame.copy(), patch_side(frame.shape[:2])
        shown[rows, columns] = cv2.resize(self.pixels, (side, side), interpolation=cv2.INTER_AREA)
        return shown

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        if (pixels := settings.pop("pixels")) is not None:
            settings["image"] = hashlib.sha256(pixels.tobytes()).hexdigest()
        return settings


def patch_side(size: tuple[int, ...]) -> int:
    return min(*size, max(1, round(math.sqrt(PATCH_SHARE * math.prod(size)))))


def patch_place(size: tuple[int, ...], rng: np.random.Generator) -> tuple[slice, slice]:
    """The rows and columns of a patch at a random position in a frame of this height and width."""
    side = patch_side(size)
    top, left = (int(rng.integers(length - side + 1)) for length in size)
    return slice(top, top + side), slice(left, left + side)


def read_patch(path: object) -> np.ndarray:
    try:
        with Image.open(Path(str(path)).expanduser()) as image:
            return np.array(image.convert("RGB"))
    except OSError as error:
        raise InputError(f"Cannot read the patch {path} ({error}). Give the path of a PNG file.") from error


def write_patch(pixels: np.ndarray, path: Path) -> None:
    with atomic_file(path) as draft:
        Image.fromarray(pixels).save(draft, "png")
