"""LIBERO-Plus's four blurs (sylvestf/LIBERO-plus at 4976dc3), on uint8 H × W × 3 frames.

Sizes are in pixels, whatever the frame's size. Results are truncated to uint8, so in flat areas round-off
decides between two grey levels: the precision and the order of the arithmetic here are part of the result.
"""

import cv2
import numpy as np
import scipy  # It loads `ndimage` on first use.

Rng = np.random.Generator | np.random.RandomState

# One entry per severity.
MOTION_RADIUS = (5, 8, 10, 12, 15, 18, 20, 25, 30, 35)
MOTION_SIGMA = (2, 3, 4, 5, 6, 8, 10, 12, 15, 20)
ZOOM_STEP = (0.01, 0.01, 0.02, 0.02, 0.03, 0.01, 0.01, 0.02, 0.02, 0.03)
ZOOM_COUNT = (12, 16, 11, 13, 11, 37, 41, 23, 26, 19)
GLASS_SIGMA = (0.5, 0.7, 0.9, 1.0, 1.1, 1.3, 1.5, 1.8, 2.2, 2.5)
GLASS_REACH = (1, 1, 2, 2, 3, 3, 4, 4, 5, 5)
GLASS_PASSES = (3, 3, 3, 2, 2, 2, 2, 2, 1, 1)


def truncate(image: np.ndarray) -> np.ndarray:
    """Floats on [0, 1] to uint8, rounding down."""
    return (np.clip(image, 0, 1) * 255).astype(np.uint8)


def gaussian_blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return truncate(scipy.ndimage.gaussian_filter(image / 255, sigma, mode="nearest", axes=(0, 1)))


def motion_blur(image: np.ndarray, severity: int, angle: float) -> np.ndarray:
    """ImageMagick's one-sided motion blur. `angle` is in degrees, clockwise from the rightward axis."""
    length = 2 * MOTION_RADIUS[severity - 1]
    taps = np.arange(length + 1)
    weights = np.exp(-(taps**2) / (2 * MOTION_SIGMA[severity - 1] ** 2))
    lefts = length + np.ceil(taps * np.cos(np.radians(angle)) - 0.5).astype(int)
    tops = length + np.ceil(taps * np.sin(np.radians(angle)) - 0.5).astype(int)
    height, width, _ = image.shape
    padded = np.pad(image, ((length, length), (length, length), (0, 0)), mode="edge").astype(np.float64)
    total = np.zeros(image.shape)
    for weight, top, left in zip(weights / weights.sum(), tops, lefts, strict=True):
        cv2.scaleAdd(padded[top : top + height, left : left + width], weight, total, dst=total)
    # ImageMagick rounds to 16 bits, 257 to a grey level, before it truncates to 8.
    return (total + 0.5 / 257).astype(np.uint8)


def zoom_blur(image: np.ndarray, severity: int) -> np.ndarray:
    """The mean of the frame and its enlargements about the centre, the first of which is the frame again."""
    factors = np.arange(1, 2, ZOOM_STEP[severity - 1])[: ZOOM_COUNT[severity - 1]]
    planes = np.ascontiguousarray((image / 255).astype(np.float32).transpose(2, 0, 1))
    total = np.zeros_like(planes)
    for factor in factors:
        total += _enlarge(_enlarge(planes, factor, axis=2), factor, axis=1)
    return np.ascontiguousarray(truncate((planes + total) / (len(factors) + 1)).transpose(1, 2, 0))


def _enlarge(planes: np.ndarray, factor: float, axis: int) -> np.ndarray:
    """Crop the centre along one axis, stretch it with its ends aligned, and crop to the original size."""
    size = planes.shape[axis]
    side = int(np.ceil(size / factor))
    stretched = round(side * factor)
    positions = (np.arange(size) + (stretched - size) // 2) * ((side - 1) / max(stretched - 1, 1))
    below = positions.astype(int)
    share = (positions - below).astype(np.float32).reshape(-1, *[1] * (2 - axis))
    near = planes.take(below + (size - side) // 2, axis, mode="clip")
    result = planes.take(below + (size - side) // 2 + 1, axis, mode="clip")
    result -= near
    result *= share
    result += near
    # Where round-off puts the last sample past the crop's end, SciPy's zoom reads black.
    result.swapaxes(0, axis)[positions > side - 1] = 0
    return result


def glass_blur(image: np.ndarray, severity: int, rng: Rng) -> np.ndarray:
    sigma, reach = GLASS_SIGMA[severity - 1], GLASS_REACH[severity - 1]
    height, width, _ = image.shape
    pixels = gaussian_blur(image, sigma).reshape(-1, 3)
    for _ in range(GLASS_PASSES[severity - 1]):
        pixels = pixels.take(_glass_sources(height, width, reach, rng), axis=0)
    return gaussian_blur(pixels.reshape(image.shape), sigma)


def _glass_sources(height: int, width: int, reach: int, rng: Rng) -> np.ndarray:
    """For each pixel, by flat index, the pixel whose value it holds after one pass.

    A pass visits pixels from last to first, and each copies a random neighbour. A neighbour with a higher
    index was already overwritten, so copies form chains, which are resolved here by pointer jumping.
    """
    own = np.arange(height * width)
    rows, columns = np.arange(height - reach, reach, -1), np.arange(width - reach, reach, -1)
    visited = np.add.outer(rows * width, columns).ravel()
    draw = rng.integers if isinstance(rng, np.random.Generator) else rng.randint
    right, down = draw(-reach, reach, size=(len(visited), 2)).T
    neighbours = own.copy()
    neighbours[visited] += down * width + right
    ends = np.maximum(neighbours, own)
    while not np.array_equal(further := ends[ends], ends):
        ends = further
    return neighbours[ends]
