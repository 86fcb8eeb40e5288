"""A frame's edges and texture without its lighting, and where two frames agree."""

from functools import cached_property

import cv2
import numpy as np

from vla_robust.cameras.alignment.warps import carry, resized, shrunk, to_pixels, warp_back

SIDE = 160
"""Frames are compared at this size or less. Lengths below are in these pixels."""
FEATURE_SIDE = 320
FINE, BROAD, WINDOW = 0.8, 2.0, 7
AGREE = 0.7
"""The local correlation above which two frames show the same thing."""
_FAINT = 0.012
"""Contrast under this share of the frame's brightness is taken for noise."""
_MEAN = np.full((1, 3), 1 / 3, np.float32)


def blurred(image: np.ndarray, sigma: float) -> np.ndarray:
    size = 2 * round(2.5 * sigma) + 1
    return cv2.GaussianBlur(image, (size, size), sigma, borderType=cv2.BORDER_REPLICATE)


def local_product(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The mean over the channels and a window."""
    return cv2.blur(cv2.transform(one * other, _MEAN), (WINDOW, WINDOW))


def correlation(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Of two maps of `detail`, in a window around each pixel. It is near 0 where either is flat."""
    energy = local_product(one, one) * local_product(other, other)
    return local_product(one, other) / np.sqrt(np.maximum(energy, 0.02))


class Texture:
    def __init__(self, frame: np.ndarray) -> None:
        self.frame, self.small = frame, shrunk(frame, SIDE).astype(np.float32)
        self.shape = self.small.shape

    @cached_property
    def detail(self) -> np.ndarray:
        """A band-pass of each channel, divided by its local size: about ±1 at any edge, and 0 where flat."""
        band = blurred(self.small, FINE) - blurred(self.small, BROAD)
        floor = 0.3 + _FAINT * cv2.mean(self.small)[1]
        return band / np.sqrt(local_product(band, band) + np.float32(floor**2))[..., None]

    @cached_property
    def slopes(self) -> np.ndarray:
        """Of `detail`, along x and y: 2 × height × width × 3."""
        return np.stack([cv2.Sobel(self.detail, -1, *axis, ksize=1, scale=0.5) for axis in ((1, 0), (0, 1))])

    @cached_property
    def edges(self) -> np.ndarray:
        """How much each pixel changes along four directions, 45° apart: 4 × height × width."""
        x, y = self.slopes
        along = (x, (x + y) * 0.707, y, (x - y) * 0.707)
        return np.stack([cv2.transform(each * each, _MEAN) for each in along])

    @cached_property
    def sharpness(self) -> float:
        """Fine detail over coarse detail, in the direction that has least. Light does not change it."""
        fine, coarse = (_slope_energies(each) for each in (self.small, blurred(self.small, BROAD)))
        return float(np.min(fine / (coarse + 1e-3)))

    @cached_property
    def keypoints(self) -> tuple[np.ndarray, np.ndarray]:
        """Centred points, and their RootSIFT descriptors."""
        side = min(FEATURE_SIDE, 2 * max(self.frame.shape))
        grey = cv2.cvtColor(resized(self.frame, side), cv2.COLOR_RGB2GRAY)
        grey = cv2.normalize(grey, grey, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)
        found, descriptors = cv2.SIFT.create(1500, contrastThreshold=0.01).detectAndCompute(grey, None)
        if not found:
            return np.zeros((0, 2)), np.zeros((0, 128), np.float32)
        points = carry(np.linalg.inv(to_pixels(grey.shape)), np.array([each.pt for each in found]))
        return points, np.sqrt(descriptors / (descriptors.sum(axis=1, keepdims=True) + 1e-6))

    def seen_through(self, warp: np.ndarray) -> "Texture":
        return Texture(warp_back(self.small, warp))

    def agrees(self, other: "Texture") -> np.ndarray:
        return correlation(self.detail, other.detail) > AGREE


def _slope_energies(image: np.ndarray) -> np.ndarray:
    steps = (
        image[:, 1:] - image[:, :-1],
        image[1:] - image[:-1],
        image[1:, 1:] - image[:-1, :-1],
        image[1:, :-1] - image[:-1, 1:],
    )
    return np.array([np.square(step).mean() for step in steps])
