# @package _global_
# The content-removal study of "Blackout vs. Freeze" (arXiv 2609.39145, section 3): parts of the robot, or
# the objects, are left out of one camera's frames while the physics stays as it is.
defaults:
  - override /env: libero
episodes: 150
faults:
  - clean
  - hide_arm_scene
  - hide_palm_scene
  - hide_fingers_scene
  - hide_arm_scene+hide_palm_scene
  - hide_arm_scene+hide_palm_scene+hide_fingers_scene
  - hide_objects_scene
  - hide_fingers_wrist
  - hide_objects_wrist
