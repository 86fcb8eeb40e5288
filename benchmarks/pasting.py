"""Changes what a frame shows, to see whether the change is still there after a fault and a restoration.

These shapes share no code with the ones that `restore` is trained on.
"""

import cv2
import numpy as np

VISIBLE = 8.0
"""In grey levels. A weaker change counts as lost to the fault."""
FINE = 4
"""Shapes are drawn at this multiple of the frame's size, for smooth edges."""


def hand(frame, rng):
    """A forearm from the edge, a palm and five fingers, in a random skin tone."""
    height, width = frame.shape[:2]
    size = FINE * min(height, width) * rng.uniform(0.07, 0.16)
    palm, heading = FINE * rng.uniform(0.25, 0.75, 2) * (width, height), rng.uniform(0, 2 * np.pi)
    mask = np.zeros((FINE * height, FINE * width), np.uint8)
    limbs = [
        (np.pi, 20, 1.3),
        (0, 0.3, 2),
        (1.1, 1.6, 0.45),
        *((turn, 2.2, 0.4) for turn in (-0.45, -0.15, 0.15, 0.45)),
    ]
    for turn, length, thickness in limbs:
        tip = palm + size * length * np.array([np.cos(heading + turn), np.sin(heading + turn)])
        cv2.line(mask, palm.astype(int), tip.astype(int), 255, max(1, round(size * thickness)))
    roundness = np.minimum(cv2.distanceTransform(mask, cv2.DIST_L2, 3) / (0.4 * size), 1)[..., None]
    skin = np.array([90, 56, 37]) + rng.random() * np.array([150, 144, 135])
    return _pasted(frame, skin * (0.7 + 0.3 * roundness), mask)


def box(frame, rng):
    """A new object, from 5 to 20% of the frame's height, with a lit top and a darker side."""
    height, width = frame.shape[:2]
    sides, centre = (
        FINE * min(height, width) * rng.uniform(0.05, 0.2, 2),
        FINE * rng.uniform(0.15, 0.85, 2) * (width, height),
    )
    top = cv2.boxPoints((tuple(centre), tuple(sides), rng.uniform(0, 90))).astype(np.int32)
    body = cv2.convexHull(np.concatenate([top, top + np.int32([0, sides.min() / 3])]))
    mask, colour = np.zeros((FINE * height, FINE * width), np.uint8), rng.uniform(0, 255, 3)
    picture = np.full((*mask.shape, 3), 0.65 * colour, np.float32)
    return _pasted(
        frame, cv2.fillConvexPoly(picture, top, colour.tolist()), cv2.fillConvexPoly(mask, body, 255)
    )


def moved(frame, rng):
    """Something of the scene is now also in another place."""
    mask = _conspicuous(frame, rng)
    rows, columns = np.nonzero(mask)
    to = rng.uniform(0.2, 0.8, 2) * mask.shape
    shift = round(to[0] - rows.mean()), round(to[1] - columns.mean())
    return _pasted(frame, np.roll(frame, shift, (0, 1)), np.roll(mask, shift, (0, 1)))


def gone(frame, rng):
    """Something of the scene has been taken away. A method that paints from memory would put it back."""
    return cv2.inpaint(frame, _conspicuous(frame, rng), 3, cv2.INPAINT_TELEA)


CHANGES = {"hand": hand, "new": box, "moved": moved, "gone": gone}


def contrast(true, shown):
    """How strongly the pair `shown` has the change between the pair `true`, in grey levels."""
    wanted, found = (after.astype(float) - before for before, after in (true, shown))
    where = np.abs(wanted).max(axis=2) > VISIBLE
    if not where.any():
        return 0.0
    return float((wanted * found)[where].mean() / np.sqrt(np.square(wanted[where]).mean()))


def survives(true, faulty, restored):
    """Whether half of the change that the faulty frame showed is left. None if it did not show it.

    Each argument is a pair of frames, without and with the change.
    """
    seen = min(contrast(true, faulty), contrast(true, true))
    return contrast(true, restored) >= seen / 2 if seen >= VISIBLE else None


def _conspicuous(frame, rng):
    """A disc around a spot that stands out from its surroundings."""
    side, pixels = min(frame.shape[:2]), frame.astype(np.float32)
    spots = cv2.GaussianBlur(pixels, (0, 0), side / 60) - cv2.GaussianBlur(pixels, (0, 0), side / 15)
    weights = np.square(spots, dtype=float).sum(axis=2).ravel() ** 3 + 1e-9
    row, column = divmod(int(rng.choice(weights.size, p=weights / weights.sum())), frame.shape[1])
    return cv2.circle(np.zeros(frame.shape[:2], np.uint8), (column, row), round(side / 14), 255, -1)


def _pasted(frame, picture, mask):
    picture, mask = (
        cv2.resize(each.astype(np.float32), frame.shape[1::-1], interpolation=cv2.INTER_AREA)
        for each in (picture, mask)
    )
    return np.rint(frame + mask[..., None] / 255 * (picture - frame)).clip(0, 255).astype(np.uint8)
