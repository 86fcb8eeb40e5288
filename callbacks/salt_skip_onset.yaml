# Ablation: no update at the fault's onset.
- callback: vla_robust.callbacks:SALT
  skip_onset: true
