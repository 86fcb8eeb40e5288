# @package _global_
# What STAC, TIDE and ACC notice: a fault that makes chunks disagree, and two that shift them together.
episodes: 50
methods: [stac+tide+acc]
faults: [clean, "blackout_scene+blackout_wrist@bursts:2:8", patch, action_bias]
