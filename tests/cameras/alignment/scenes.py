"""A drawn, textured table with an arm and loose objects, and the simulated plain one."""

from functools import cache

import cv2
import numpy as np

from vla_robust.cameras.alignment import Reference
from vla_robust.core.scene import NO_SHIFT

SIZE = (120, 160)
MARGIN = 100


@cache
def room(seed):
    """Larger than any view of it."""
    rng = np.random.default_rng(seed)
    picture = cv2.resize(rng.integers(90, 170, (6, 8, 3), dtype=np.uint8), (520, 440))
    for _ in range(260):
        box = cv2.boxPoints(
            (rng.uniform(0, 520, 2).tolist(), rng.uniform(5, 40, 2).tolist(), rng.uniform(0, 90))
        )
        cv2.fillConvexPoly(picture, box.astype(np.int32), rng.uniform(40, 220, 3).tolist(), cv2.LINE_AA)
    return picture


def moved_corners(offsets):
    """The homography that moves the corners of a 320 × 240 view by these pixels."""
    corners = np.float32([[0, 0], [319, 0], [319, 239], [0, 239]])
    return cv2.getPerspectiveTransform(corners, corners + np.float32(offsets))


def shifted(x, y=0):
    return moved_corners([x, y])


def frame(episode, step, move=None, size=SIZE, scene=0):
    picture = room(scene).copy()
    for place in np.random.default_rng(episode).integers(150, 330, (4, 2)).tolist():
        cv2.circle(picture, place, 14, (230, 40, 40), -1, cv2.LINE_AA)
    hand = np.rint([260 + 90 * np.sin(step + episode), 230 + 50 * np.cos(2 * step)]).astype(int)
    cv2.line(picture, (260, 60), hand, (15, 15, 15), 30, cv2.LINE_AA)
    crop = np.array([[1, 0, -MARGIN], [0, 1, -MARGIN], [0, 0, 1.0]])
    view = cv2.warpPerspective(picture, crop if move is None else move @ crop, (320, 240))
    return cv2.resize(view, size[::-1], interpolation=cv2.INTER_AREA if size[0] < 240 else cv2.INTER_LINEAR)


def episode(number, move=None, steps=6, **options):
    return np.stack([frame(number, step, move, **options) for step in range(steps)])


@cache
def reference(size=SIZE):
    return Reference.learn([episode(number, size=size) for number in range(3)])


def simulated(env, state, replans=6, every=16, shift=NO_SHIFT):
    """The expert's observations."""
    seen, expert = [env.reset("red_on_tray", state, 100, shift)], env.expert()
    seen += [env.step(expert(), step % every == 0, shift) for step in range(1, every * (replans - 1) + 1)]
    return seen[::every]


@cache
def plain_episodes(env):
    return [simulated(env, state) for state in range(16)]


@cache
def plain_reference(env):
    return Reference.learn(
        [np.stack([seen.frames["scene"] for seen in each]) for each in plain_episodes(env)]
    )


def red_cube(image):
    return np.argwhere((image[..., 0] > 90) & (image[..., 1:].max(axis=2) < 60)).mean(axis=0)
