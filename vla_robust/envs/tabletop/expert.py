"""The tabletop's scripted expert. Having no memory, it recovers from anywhere, and one frame explains it."""

from collections.abc import Sequence

import numpy as np

from vla_robust.envs.tabletop.tasks import CUBE_HALF, Move
from vla_robust.envs.tabletop.world import World

SPEED = 0.006
"""Metres a step."""
GAIN = 0.3
TRAVEL_HEIGHT = 0.12
OPEN_ENOUGH = 0.06


def next_motion(world: World, moves: Sequence[Move]) -> tuple[np.ndarray, bool]:
    """How far to move the grip point now, and whether the gripper should be closed."""
    grip = world.grip
    move = next((move for move in moves if not world.rests_on(*move) or world.fingers_on(move.cube)), None)
    if move is None:
        return _toward(grip, np.array([*grip[:2], TRAVEL_HEIGHT])), False
    cube, seat = world.position(move.cube), world.seat(move.onto)
    if _within(cube - seat, 0.012, 0.004):
        return np.zeros(3), False
    if world.fingers_on(move.cube) == 2 and world.opening < OPEN_ENOUGH:
        return _toward(cube, seat), True
    closing = 2 * CUBE_HALF - 0.004 < world.opening < OPEN_ENOUGH + 0.008
    if _within(cube - grip, *((0.014, 0.012) if closing else (0.008, 0.005))):
        return _toward(grip, cube), True
    # Half-closed fingers would land on the cube, so they open above it.
    return _toward(grip, cube + np.array([0, 0, 0.0 if world.opening > OPEN_ENOUGH else 0.04])), False


def _within(offset: np.ndarray, across: float, height: float) -> bool:
    return bool(np.linalg.norm(offset[:2]) < across and abs(offset[2]) < height)


def _toward(point: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """Rise, cross above the other objects, and come down a funnel onto `goal`."""
    motion = goal - point
    distance = np.linalg.norm(motion[:2])
    motion[2] += (TRAVEL_HEIGHT - goal[2]) * np.clip((distance - 0.006) / 0.04, 0, 1)
    too_low, too_far = np.clip((0.1 - point[2]) / 0.03, 0, 1), np.clip((distance - 0.02) / 0.015, 0, 1)
    motion[:2] *= 1 - too_low * too_far
    # Sideways errors are what spoil a grasp, so a long way down must not crowd them out.
    motion[2] = motion[2].clip(-SPEED / GAIN, SPEED / GAIN)
    motion[:2] *= min(1.0, SPEED / GAIN / max(float(np.linalg.norm(motion[:2])), 1e-9))
    return GAIN * motion
