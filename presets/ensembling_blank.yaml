# @package _global_
# Mean against median when both cameras are blank for q replans in every 8, which is how many chunks overlap.
episodes: 100
executed_steps: 2
methods: [mean_ensemble, median_ensemble]
faults:
  - clean
  - blackout_scene+blackout_wrist@bursts:2:8
  - blackout_scene+blackout_wrist@bursts:3:8
