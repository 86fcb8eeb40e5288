# Ablation: the target is the previous chunk, shuffled in time.
- callback: vla_robust.callbacks:SALT
  target: shuffled
