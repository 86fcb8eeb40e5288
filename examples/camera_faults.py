"""Four camera faults written as user functions: interference, a cable, a lens and a driver.

From the repository's root: python -m vla_robust.evaluate faults=[examples/camera_faults.yaml]
"""

import cv2
import numpy as np


def motor_stripes(image: np.ndarray, rng: np.random.Generator, amplitude: float = 80.0) -> np.ndarray:
    """A motor couples into the video signal: slanted coloured stripes, at a new phase each frame."""
    height, width = image.shape[:2]
    cycles = 7 * np.arange(height)[:, None] / height + 3 * np.arange(width) / width + rng.random()
    # The channels are read one after another, so each meets the wave a little later.
    wave = np.sin(2 * np.pi * (cycles[..., None] + (0, 0.15, 0.3)))
    return np.clip(image + amplitude * wave, 0, 255).round().astype(np.uint8)


def torn_rows(image: np.ndarray, rng: np.random.Generator, shift: float = 0.3, tears: int = 8) -> np.ndarray:
    """A loose cable drops bytes: bands of rows slip sideways by up to `shift` of the width, and wrap."""
    height, width = image.shape[:2]
    edges = np.sort(rng.random(tears) * height).astype(int)
    for band in np.split(image, edges)[1:]:
        band[:] = np.roll(band, round(rng.uniform(-shift, shift) * width), axis=1)
    return image


def lamp_flare(image: np.ndarray, rng: np.random.Generator, strength: float = 0.6) -> np.ndarray:
    """A lamp shines into the lens: a warm glare and two tinted ghosts, which stay put, add to the scene."""
    height, width = image.shape[:2]
    rows, columns = (np.arange(height) + 0.5) / height, (np.arange(width) + 0.5) / width
    light = np.zeros(image.shape)
    # Ghosts lie on the line from the lamp through the frame's centre.
    for x, y, radius, colour in [
        (0.8, 0.2, 0.3, (255, 230, 180)),
        (0.44, 0.56, 0.1, (70, 140, 100)),
        (0.26, 0.74, 0.15, (120, 60, 140)),
    ]:
        spot = np.outer(np.exp(-(((rows - y) / radius) ** 2)), np.exp(-(((columns - x) / radius) ** 2)))
        light += spot[..., None] * colour
    return np.clip(image + strength * light, 0, 255).round().astype(np.uint8)


def swapped_chroma(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A driver reads YUYV as YVYU: brightness and edges stay, while reds and blues trade places."""
    luma, red, blue = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb))
    return cv2.cvtColor(cv2.merge([luma, blue, red]), cv2.COLOR_YCrCb2RGB)
