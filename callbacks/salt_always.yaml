# SALT at every replan, with no gate.
- callback: vla_robust.callbacks:SALT
  gate: false
