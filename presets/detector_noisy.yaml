# @package _global_
# The detector's delay under sensor noise, which a covered lens has and a frozen stream repeats.
episodes: 100
methods: [hold]
faults:
  - blackout_scene+blackout_wrist+sensor_noise@temporary:4
  - sensor_noise+freeze_scene+freeze_wrist@temporary:8
