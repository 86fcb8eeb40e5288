# Ablation: one update when the gate opens, whose weights are not kept.
- callback: vla_robust.callbacks:SALT
  once: true
