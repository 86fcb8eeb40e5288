# VLA-FAIL's monitor of consecutive chunks.
- callback: vla_robust.callbacks:ACC
