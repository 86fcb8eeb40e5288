# Ablation: only the leftover's first four actions are supervised.
- callback: vla_robust.callbacks:SALT
  supervised: 4
