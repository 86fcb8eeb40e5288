# @package _global_
# Every fault on the tabletop, each at its default severity and schedule.
episodes: 100
faults:
  - clean
  - motion_blur
  - gaussian_blur
  - zoom_blur
  - glass_blur
  - fog
  - lights_off
  - camera_cover
  - blackout_scene
  - blackout_wrist
  - freeze_scene
  - freeze_wrist
  - delay_scene
  - delay_wrist
  - view_small
  - view_medium
  - view_large
  - light
  - noise
  - view_medium+light+noise
  - hide_arm_scene
  - hide_palm_scene
  - hide_fingers_scene
  - hide_objects_scene
  - hide_arm_wrist
  - hide_palm_wrist
  - hide_fingers_wrist
  - hide_objects_wrist
