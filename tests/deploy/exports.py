"""What the tests export the shipped joint policy with."""

JOINTS = ["positions=[pan,shoulder,elbow,wrist,roll]", "resting={gripper:-1}"]
ADAPTERS = ["salt", "anchor"]
