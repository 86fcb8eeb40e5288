"""Homographies between two views of a camera.

A warp takes a point of the reference view to the same point of the scene in a later frame. It works on
centred coordinates, in which the longer side spans −1 to 1, so one warp serves every size of a frame.
"""

import cv2
import numpy as np

IDENTITY = np.eye(3)
Shape = tuple[int, ...]


def to_pixels(shape: Shape) -> np.ndarray:
    """From centred coordinates to those of a frame of this height and width."""
    half = max(shape[:2]) / 2
    return np.array([[half, 0, (shape[1] - 1) / 2], [0, half, (shape[0] - 1) / 2], [0, 0, 1]])


def in_pixels(warp: np.ndarray, shape: Shape) -> np.ndarray:
    return to_pixels(shape) @ warp @ np.linalg.inv(to_pixels(shape))


def centred(homography: np.ndarray, shape: Shape) -> np.ndarray:
    warp = np.linalg.inv(to_pixels(shape)) @ homography @ to_pixels(shape)
    return warp / warp[2, 2]


def carry(warp: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Points are … × N × 2. Leading axes of `warp` are broadcast against theirs."""
    moved = points @ warp[..., :2].swapaxes(-1, -2) + warp[..., None, :, 2]
    return moved[..., :2] / moved[..., 2:]


def corners(shape: Shape) -> np.ndarray:
    return np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (shape[1], shape[0]) / max(shape[:2])


def distance(warp: np.ndarray, shape: Shape, other: np.ndarray = IDENTITY) -> float:
    """How far apart two warps put the middle half of the view, as a share of the longer side."""
    points = corners(shape) / 2
    return float(np.linalg.norm(carry(warp, points) - carry(other, points), axis=1).mean() / 2)


def local_map(warp: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the centre goes, and the 2 × 2 derivative there."""
    middle = warp[:2, 2] / warp[2, 2]
    return middle, (warp[:2, :2] - np.outer(middle, warp[2, :2])) / warp[2, 2]


def is_plausible(warp: np.ndarray, shape: Shape) -> bool:
    """Whether a camera that still looks at the same table could give it: no mirror, fold or collapse."""
    if not np.isfinite(warp).all() or (corners(shape) @ warp[2, :2] / warp[2, 2]).min() < -0.9:
        return False
    _, local = local_map(warp)
    stretches = np.linalg.svd(local, compute_uv=False)
    return bool(np.linalg.det(local) > 0 and stretches[0] < 3 and stretches[1] > 0.25)


def warp_back(image: np.ndarray, warp: np.ndarray, flags: int = cv2.INTER_LINEAR) -> np.ndarray:
    """The image as the reference view would show it. Its edge is repeated where it has nothing to show."""
    matrix, size = in_pixels(warp, image.shape), image.shape[1::-1]
    return cv2.warpPerspective(image, matrix, size, None, flags | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE)


def in_view(warp: np.ndarray, shape: Shape) -> np.ndarray:
    """1 at the pixels of the reference view that the moved camera still sees, and 0 elsewhere."""
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    return cv2.warpPerspective(
        np.ones(shape[:2], np.uint8), in_pixels(warp, shape), shape[1::-1], None, flags
    )


def shrunk(image: np.ndarray, side: int) -> np.ndarray:
    """With a longer side of at most `side`."""
    return image if max(image.shape[:2]) <= side else resized(image, side)


def resized(image: np.ndarray, side: int) -> np.ndarray:
    scale = side / max(image.shape[:2])
    return resized_to(image, tuple(max(1, round(scale * length)) for length in image.shape[:2]))


def resized_to(image: np.ndarray, shape: Shape) -> np.ndarray:
    method = cv2.INTER_AREA if shape[0] < image.shape[0] else cv2.INTER_LINEAR
    return cv2.resize(image, shape[1::-1], interpolation=method)
