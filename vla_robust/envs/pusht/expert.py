"""PushT's scripted expert, made to be imitated. It has no memory and makes no discrete choice of contact.

The agent circles the block, always the same way. It follows the outline of a ghost: the block, moved a little
towards its goal. So it presses wherever the block sticks out of the ghost, and each press brings the block
nearer. It lingers where a press helps much, and passes with clearance where it does not. Near the goal the
ghost hardly moves, so the last pushes need less than the half pixel of precision that success does.

Points are complex numbers in the table's units, of which a side has 512. The constants were tuned together,
for success when the block is seen, and the actions are carried out, with errors of a few units.
"""

import cmath
import math

import numpy as np

SIDE = 512
AGENT_RADIUS = 15
CENTRE_OF_MASS = 45j
"""From the block's origin, which is the middle of the bar's outer edge."""
BOXES = ((-30j, 60 + 15j), (15j, 15 + 60j))
"""The middle and the half sides of the bar and of the stem, from the centre of mass."""
INERTIA = 3000
"""For a mass of 1. There is no friction, so a press moves the block along the normal and turns it."""
GOAL_ANGLE = math.pi / 4
GOAL = 256 + 256j + CENTRE_OF_MASS * cmath.exp(1j * GOAL_ANGLE)

UNITS_PER_RADIAN = 66
HELPFUL, HELPFUL_WIDTH = 0.2, 0.13
"""The cosine between a press's effect and the error at which the agent begins to linger, and how softly."""
LOOK_BACK = 6
LEAD, EXTRA_LEAD, LARGEST_SHARE = 6, 9.5, 0.6
"""How far the ghost is ahead of the block: always, during a helpful press, and at most."""
NEAR, SETTLED = 23, 8
"""The errors below which the agent slows down and keeps close, and below which it stops lingering."""
NEAR_STRIDE, FAR_STRIDE, LINGERING = 9, 31, 0.98
CLEARANCE = 21
GAIN, MOMENTUM, LONGEST_REACH = 2.35, 0.05, 75


def next_target(agent: np.ndarray, velocity: np.ndarray, block_pose: np.ndarray) -> np.ndarray:
    """The position to command, given gym-pusht's `pos_agent`, `vel_agent` and `block_pose`."""
    position, angle = complex(*agent), float(block_pose[2])
    heading = cmath.exp(1j * angle)
    centre = complex(*block_pose[:2]) + CENTRE_OF_MASS * heading
    shift, turn = GOAL - centre, math.remainder(GOAL_ANGLE - angle, math.tau)
    error = math.hypot(abs(shift), UNITS_PER_RADIAN * turn) + 1e-9
    helps = _helpfulness((position - centre) / heading, shift / heading / error, turn / error)
    far = min(1, error / NEAR)

    share = min(LARGEST_SHARE, (LEAD + EXTRA_LEAD * helps) / error)
    ghost_heading = cmath.exp(1j * (angle + share * turn))
    stride = NEAR_STRIDE + (FAR_STRIDE - NEAR_STRIDE) * far
    motion = _follow_outline(
        (position - centre - share * shift) / ghost_heading,
        stride * (1 - LINGERING * helps * error / (error + SETTLED)),
        AGENT_RADIUS + CLEARANCE * (1 - helps) * far,
    )
    reach = GAIN * motion * ghost_heading + MOMENTUM * complex(*velocity)
    target = position + reach * LONGEST_REACH / max(LONGEST_REACH, abs(reach))
    return np.array([target.real, target.imag], np.float32).clip(0, SIDE)


def _helpfulness(point: complex, shift: complex, turn: float) -> float:
    """From 0 to 1: how well a press from `point` gives a motion of length 1, all in the block's frame."""
    point -= LOOK_BACK * 1j * _from_outline(point)[1]
    push = -_from_outline(point)[1]
    spin = (point.conjugate() * push).imag / INERTIA
    along = (shift * push.conjugate()).real + spin * turn * UNITS_PER_RADIAN**2
    cosine = along / math.hypot(1, spin * UNITS_PER_RADIAN)
    return 1 / (1 + math.exp((HELPFUL - cosine) / HELPFUL_WIDTH))


def _follow_outline(point: complex, stride: float, offset: float) -> complex:
    """A stride along the outline at the present distance, plus the way to the distance `offset`."""
    distance, outward = _from_outline(point)
    forward = stride * 1j * outward
    distance_ahead, outward_ahead = _from_outline(point + forward)
    return forward + (distance - distance_ahead) * outward_ahead + (offset - distance) * outward


def _from_outline(point: complex) -> tuple[float, complex]:
    """The signed distance from the T, and the direction away from it."""
    return min((_from_box(point - middle, half) for middle, half in BOXES), key=lambda found: found[0])


def _from_box(point: complex, half: complex) -> tuple[float, complex]:
    x, y = abs(point.real) - half.real, abs(point.imag) - half.imag
    if x > 0 and y > 0:
        distance = math.hypot(x, y)
        x, y = x / distance, y / distance
    else:
        distance, x, y = (x, 1, 0) if x > y else (y, 0, 1)
    return distance, complex(math.copysign(x, point.real), math.copysign(y, point.imag))
