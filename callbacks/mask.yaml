# Leaves a black or frozen camera out.
- callback: vla_robust.callbacks:MaskCamera
