# Ablation: the target is the frozen policy's chunk for the frames without the fault.
- callback: vla_robust.callbacks:SALT
  target: clean_input
