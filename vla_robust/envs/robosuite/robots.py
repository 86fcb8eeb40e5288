"""robosuite's single arms and their grippers. The joints' ranges come from its models."""

from math import radians
from typing import NamedTuple

from vla_robust.actuation import Actuation

POSE = ("x", "y", "z", "axis_angle.x", "axis_angle.y", "axis_angle.z")
ACTIONS = (*(f"eef.delta.{name}" for name in POSE), "gripper.command")
ACTUATION = Actuation(range(len(POSE)), resting={len(POSE): -1})


class Robot(NamedTuple):
    joints: int
    gripper: str
    """The one that robosuite gives it."""
    rated_speeds: tuple[float, ...]
    """rad/s, from the maker's data sheet or URDF."""


class Gripper(NamedTuple):
    joints: int
    fingers: tuple[tuple[str, ...], tuple[str, ...]]
    """The bodies on each side of a grasp."""


def _degrees(*speeds: float) -> tuple[float, ...]:
    return tuple(map(radians, speeds))


ROBOTS = {
    "Panda": Robot(7, "PandaGripper", (2.175,) * 4 + (2.61,) * 3),
    "UR5e": Robot(6, "Robotiq85Gripper", _degrees(180) * 6),
    "Sawyer": Robot(7, "RethinkGripper", (1.74, 1.328, 1.957, 1.957, 3.485, 3.485, 4.545)),
    "IIWA": Robot(7, "Robotiq140Gripper", _degrees(98, 98, 100, 130, 140, 180, 180)),  # LBR iiwa 7 R800
    "Jaco": Robot(7, "JacoThreeFingerGripper", _degrees(36, 36, 36, 36, 48, 48, 48)),
    "Kinova3": Robot(7, "Robotiq85Gripper", ()),  # Its published speeds differ by a factor of three.
}
OTHER_SIGN = ("UR5e", "Kinova3")
"""For one orientation of the hand, these give minus the other arms' quaternion."""
_ROBOTIQ = ("left_outer_knuckle", "left_inner_knuckle"), ("right_outer_knuckle", "right_inner_knuckle")
GRIPPERS = {
    "PandaGripper": Gripper(2, (("leftfinger",), ("rightfinger",))),
    "RethinkGripper": Gripper(2, (("l_finger",), ("r_finger",))),
    "Robotiq85Gripper": Gripper(6, _ROBOTIQ),
    "Robotiq140Gripper": Gripper(6, _ROBOTIQ),
    "JacoThreeFingerGripper": Gripper(6, (("index_proximal", "pinky_proximal"), ("thumb_proximal",))),
}
