# @package _global_
# The shipped LIBERO policy on its three tasks, under LIBERO-Plus's five corruptions, blackout and freeze.
defaults:
  - override /env: libero
policy: libero_object
env:
  tasks: [3, 8, 9]
episodes: 30
faults:
  - clean
  - motion_blur
  - gaussian_blur
  - zoom_blur
  - glass_blur
  - fog
  - blackout_scene
  - blackout_wrist
  - freeze_scene
  - freeze_wrist
