# @package _global_
# SALT's ablations and its one-update diagnostic, on the tabletop under the paper's Gaussian blur.
episodes: 50
faults: [gaussian_blur:5]
methods:
  - frozen
  - salt
  - salt_always
  - salt_once
  - salt_reset
  - salt_skip_onset
  - salt_early
  - salt_late
  - salt_short
  - salt_shuffled
  - salt_other_episode
  - salt_clean_input
  - salt_diagnostic
