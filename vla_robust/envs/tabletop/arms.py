"""The tabletop's arms: five joints and a parallel gripper that points down. Lengths are in metres."""

from dataclasses import dataclass

import numpy as np

JOINTS = ("pan", "shoulder", "elbow", "wrist", "roll")
BASE = (-0.32, 0.0, 0.0)
"""Where an arm stands, measured like all tabletop positions from the middle of the table's top."""
HAND_LENGTH = 0.12
"""From the wrist joint to the grip point, midway between the fingertips."""


@dataclass(frozen=True)
class Arm:
    """At zero angles the links point along +x, and a positive pitch turns a link downward."""

    shoulder_height: float
    upper_arm: float
    forearm: float
    link_radius: float
    link_colour: str
    hand_colour: str
    joint_ranges: tuple[tuple[float, float], ...] = (
        (-1.3, 1.3),
        (-2.2, 0.3),
        (0.2, 2.7),
        (-1.2, 1.9),
        (-1.6, 1.6),
    )
    rated_speed: float = 1.5
    """rad/s. Faster motion counts as an excess."""
    top_speed: float = 2.5
    """rad/s. The servos' set points never move faster."""

    def forward(self, angles: np.ndarray) -> np.ndarray:
        """The grip point for these joint angles."""
        pitches = np.cumsum(angles[1:4])
        lengths = np.array([self.upper_arm, self.forearm, HAND_LENGTH])
        reach, drop = lengths @ np.cos(pitches), lengths @ np.sin(pitches)
        return BASE + np.array(
            [reach * np.cos(angles[0]), reach * np.sin(angles[0]), self.shoulder_height - drop]
        )

    def inverse(self, grip: np.ndarray) -> np.ndarray:
        """Joint angles that put the grip point at `grip`, or toward it if it is out of reach.

        The hand points down and keeps its heading, so that the fingers always close along y.
        """
        x, y, z = grip - BASE
        pan, reach, rise = np.arctan2(y, x), np.hypot(x, y), z + HAND_LENGTH - self.shoulder_height
        a, b = self.upper_arm, self.forearm
        cosine = (reach**2 + rise**2 - a**2 - b**2) / (2 * a * b)
        elbow = np.clip(np.arccos(np.clip(cosine, -1, 1)), *self.joint_ranges[2])
        shoulder = -np.arctan2(rise, reach) - np.arctan2(b * np.sin(elbow), a + b * np.cos(elbow))
        return np.array([pan, shoulder, elbow, np.pi / 2 - shoulder - elbow, pan])


ARMS = {
    "standard": Arm(0.14, 0.28, 0.28, 0.02, link_colour="0.85 0.85 0.88", hand_colour="0.25 0.25 0.28"),
    "long": Arm(0.22, 0.36, 0.25, 0.028, link_colour="0.95 0.5 0.1", hand_colour="0.1 0.5 0.55"),
}
