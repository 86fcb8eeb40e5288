# Ablation: the leftover is taken four steps too early.
- callback: vla_robust.callbacks:SALT
  offset: -4
