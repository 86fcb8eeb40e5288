# Ablation: every update starts from the frozen weights.
- callback: vla_robust.callbacks:SALT
  reset: true
