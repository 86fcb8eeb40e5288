# @package _global_
# The corruptions on which methods are compared on the tabletop, at their fixed severities.
episodes: 100
faults: [clean, motion_blur:7, gaussian_blur:5, zoom_blur:10, glass_blur:6, fog:5]
