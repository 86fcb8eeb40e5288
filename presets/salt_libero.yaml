# @package _global_
# Frozen against SALT on the shipped LIBERO policy, under the two corruptions that cost it most.
defaults: [libero_corruptions, _self_]
methods: [frozen, salt]
faults: [zoom_blur:5, fog:5]
