# Ablation: the target is a nominal episode's plan for the same steps.
- callback: vla_robust.callbacks:SALT
  target: other_episode
