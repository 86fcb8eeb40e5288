# @package _global_
# The corruptions on which methods are compared on LIBERO, at their fixed severities.
defaults:
  - override /env: libero
policy: libero_object
env:
  tasks: [3, 8, 9]
episodes: 60
faults: [clean, motion_blur:10, gaussian_blur:8, zoom_blur:5, glass_blur:10, fog:5]
