# @package _global_
# Anchor beside frozen and SALT on the shipped LIBERO policy.
defaults: [salt_libero, _self_]
methods: [frozen, salt, anchor]
faults: [clean, zoom_blur:5, fog:5]
