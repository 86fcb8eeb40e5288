"""LIBERO-Plus's corruptions, written slowly and plainly from their description."""

import math

import numpy as np
from scipy import ndimage

MOTION = [(5, 2), (8, 3), (10, 4), (12, 5), (15, 6), (18, 8), (20, 10), (25, 12), (30, 15), (35, 20)]
ZOOM_STEP = [0.01, 0.01, 0.02, 0.02, 0.03, 0.01, 0.01, 0.02, 0.02, 0.03]
ZOOM_LAST = [1.11, 1.15, 1.20, 1.24, 1.30, 1.36, 1.40, 1.44, 1.50, 1.54]
FOG_STRENGTH = [0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0]
FOG_DECAY = [3.0, 2.8, 2.5, 2.2, 2.0, 1.8, 1.6, 1.5, 1.4, 1.3]
GLASS = [
    *[(0.5, 1, 3), (0.7, 1, 3), (0.9, 2, 3), (1.0, 2, 2), (1.1, 3, 2)],
    *[(1.3, 3, 2), (1.5, 4, 2), (1.8, 4, 2), (2.2, 5, 1), (2.5, 5, 1)],
]


def truncated(image):
    return (np.clip(image, 0, 1) * 255).astype(np.uint8)


def gaussian_blur(image, sigma, rng=None):
    radius = int(4 * sigma + 0.5)
    offsets = np.arange(-radius, radius + 1)
    weights = np.exp(-(offsets**2) / (2 * sigma**2))
    result = image / 255
    for axis in (0, 1):
        index = np.arange(image.shape[axis])
        shifted = [result.take(index + offset, axis, mode="clip") for offset in offsets]
        result = np.average(shifted, axis=0, weights=weights)
    return truncated(result)


def motion_blur(image, severity, rng):
    radius, sigma = MOTION[severity - 1]
    angle = math.radians(rng.uniform(-45, 45))
    kernel = np.zeros((4 * radius + 1, 4 * radius + 1))
    for tap in range(2 * radius + 1):
        down, right = math.ceil(tap * math.sin(angle) - 0.5), math.ceil(tap * math.cos(angle) - 0.5)
        kernel[2 * radius + down, 2 * radius + right] += math.exp(-(tap**2) / (2 * sigma**2))
    rows, columns = np.indices(image.shape[:2])
    result = np.zeros(image.shape)
    for row, column in zip(*np.nonzero(kernel), strict=True):
        read_rows = np.clip(rows + row - 2 * radius, 0, image.shape[0] - 1)
        read_columns = np.clip(columns + column - 2 * radius, 0, image.shape[1] - 1)
        result += kernel[row, column] / kernel.sum() * image[read_rows, read_columns]
    return (np.rint(result * 257) // 257).astype(np.uint8)


def zoom_blur(image, severity, rng=None):
    def centre(array, height, width):
        top, left = (array.shape[0] - height) // 2, (array.shape[1] - width) // 2
        return array[top : top + height, left : left + width]

    height, width, _ = image.shape
    frame = (image / 255).astype(np.float32)
    step = ZOOM_STEP[severity - 1]
    factors = np.arange(1, ZOOM_LAST[severity - 1] + step / 2, step)
    total = np.zeros_like(frame)
    for factor in factors:
        crop = centre(frame, math.ceil(height / factor), math.ceil(width / factor))
        planes = [ndimage.zoom(crop[..., channel], factor, order=1) for channel in range(3)]
        total += centre(np.dstack(planes), height, width)
    return truncated((frame + total) / (len(factors) + 1))


def glass_blur(image, severity, rng):
    sigma, reach, passes = GLASS[severity - 1]
    height, width, _ = image.shape

    def blurred(frame):
        return truncated(ndimage.gaussian_filter(frame / 255, (sigma, sigma, 0), mode="nearest"))

    result = blurred(image)
    for _ in range(passes):
        for row in range(height - reach, reach, -1):
            for column in range(width - reach, reach, -1):
                right, down = rng.randint(-reach, reach, size=2)
                result[row, column] = result[row + down, column + right]
    return blurred(result)


def fog(image, severity, rng):
    heights = [[0.0] * 256 for _ in range(256)]
    half, roughness = 128, 100
    while half:
        corners = [(-half, -half), (-half, half), (half, -half), (half, half)]
        sides = [(-half, 0), (half, 0), (0, -half), (0, half)]
        for top, left, neighbours in [(half, half, corners), (0, half, sides), (half, 0, sides)]:
            noise = iter(rng.uniform(-(roughness**2), roughness**2, (128 // half) ** 2).tolist())
            for row in range(top, 256, 2 * half):
                for column in range(left, 256, 2 * half):
                    around = sum(heights[(row + y) % 256][(column + x) % 256] for y, x in neighbours)
                    heights[row][column] = around / 4 + next(noise)
        half, roughness = half // 2, roughness / FOG_DECAY[severity - 1]
    density = np.array(heights) - np.min(heights)
    density = np.tile(density / density.max(), (2, 2))[: image.shape[0], : image.shape[1], None]
    frame, strength = image / 255, FOG_STRENGTH[severity - 1]
    return truncated((frame + strength * density) * frame.max() / (frame.max() + strength))
