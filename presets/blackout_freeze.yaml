# @package _global_
# The fault study of "Blackout vs. Freeze" (arXiv 2609.39145): each camera goes black or freezes, from the
# start and after the gripper closes. The paper runs libero_spatial, libero_object and libero_goal, and
# replans every 5 steps with π0.5 and every 8 with GR00T.
defaults:
  - override /env: libero
episodes: 150
faults:
  - clean
  - blackout_scene
  - blackout_wrist
  - freeze_scene
  - freeze_wrist
  - blackout_scene@closure
  - blackout_wrist@closure
  - freeze_scene@closure
  - freeze_wrist@closure
