"""Eight test faults, written after the random distortions and the shipped restorers were fixed.

The first four move or replace pixels. Their strengths were chosen with the frozen policy alone. Do not tune a
method on them.
"""

import cv2
import numpy as np


def lost_packets(image, rng, runs=7):
    """A video stream loses runs of macroblocks. The decoder drags the row above down, or shows green."""
    height, width = image.shape[:2]
    block = max(2, height // 8)
    for _ in range(runs):
        top = block * rng.integers(height // block)
        left = block * rng.integers(width // block)
        run = np.s_[left : left + block * rng.integers(1, 6)]
        image[top : top + block, run] = image[top - 1, run] if top and rng.random() < 0.7 else (0, 135, 0)
    return image


def droplets(image, rng, count=24):
    """Drops sit on the lens. Each shows a wide view upside down, within a dark rim."""
    height, width = image.shape[:2]
    rows, columns = np.mgrid[:height, :width].astype(np.float32)
    y, x, shade = rows.copy(), columns.copy(), np.ones((height, width))
    for row, column, size in np.random.default_rng(0).random((count, 3)) * (height, width, 1):
        down, right = rows - row, columns - column
        reach = np.hypot(down, right) / (height * (0.06 + 0.07 * size))
        inside = reach < 1
        y[inside], x[inside] = (row - 3 * down)[inside], (column - 3 * right)[inside]
        shade[inside] = 1 - 0.5 * reach[inside] ** 6
    seen = cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    return np.rint(seen * shade[..., None]).astype(np.uint8)


def cracked_lens(image, rng, shift=0.07, shards=9):
    """The cover glass is broken from one point. Each shard displaces its view, and the cracks shine."""
    height, width = image.shape[:2]
    rows, columns = np.mgrid[:height, :width].astype(np.float32)
    fixed = np.random.default_rng(0)
    angles = np.arctan2(rows - 0.4 * height, columns - 0.6 * width)
    shard = np.searchsorted(np.sort(fixed.uniform(-np.pi, np.pi, shards)), angles) % shards
    down, right = (fixed.uniform(-shift, shift, (2, shards)) * height).astype(np.float32)[:, shard]
    seen = cv2.remap(image, columns + right, rows + down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    width_of_crack = np.ones((2 + height // 160,) * 2, np.uint8)
    cracks = cv2.morphologyEx(shard.astype(np.uint8), cv2.MORPH_GRADIENT, width_of_crack) > 0
    seen[cracks] = 0.3 * seen[cracks] + 0.7 * 240
    return seen


def dropped_bytes(image, rng, drops=3):
    """A driver loses a few bytes of the buffer. All that follows slips along, and its channels rotate."""
    data, width = image.reshape(-1), image.shape[1]
    for start in np.sort(rng.integers(len(data), size=drops)):
        data[start:] = np.roll(data[start:], -rng.integers(1, 2 + width // 5))
    return data.reshape(image.shape)


def heavy_jpeg(image, rng, quality=5):
    """A starved link compresses each frame to almost nothing."""
    encoded = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR)[..., ::-1].copy()


def raw_mosaic(image, rng):
    """A driver skips demosaicing: each pixel keeps only the channel of its Bayer filter."""
    rows, columns = np.indices(image.shape[:2]) % 2
    return image * ((rows + columns)[..., None] == np.arange(3)).astype(np.uint8)


def blooming(image, rng, stops=1.6):
    """The exposure is stuck too long. Full pixels spill around them, and leak down their columns."""
    light = (image / np.float32(255)) ** 2.2 * 2**stops
    spilled = (light - 1).clip(min=0)
    light += 0.6 * cv2.GaussianBlur(spilled, (0, 0), 0.05 * len(image)) + 0.8 * spilled.mean(axis=0)
    return np.rint(255 * light.clip(0, 1) ** (1 / 2.2)).astype(np.uint8)


def reflection(image, rng, strength=0.45):
    """The camera looks through a pane, which mirrors the scene itself and a window with blinds."""
    height, width = image.shape[:2]
    y, x = np.arange(height)[:, None] / height, np.arange(width) / width
    blinds = (abs(x - 0.35 - 0.2 * y) < 0.22) & (abs(y - 0.5) < 0.35) & ((y + 0.15 * x) % 0.14 < 0.09)
    mirrored = np.where(blinds[..., None], (215, 235, 255), image[:, ::-1])
    return np.rint((1 - strength) * image + strength * mirrored).astype(np.uint8)
