# @package _global_
# Training with older observations, after appendix G.3 of "Blackout vs. Freeze" (arXiv 2609.39145).
# The paper tries delays of 8 to 40 frames, the default, and delayed.frames=[2,8].
name: delayed
train: [vision, vlm, expert]
delayed:
  probability: 0.1
