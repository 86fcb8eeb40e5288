# Ablation: the leftover is taken four steps too late.
- callback: vla_robust.callbacks:SALT
  offset: 4
