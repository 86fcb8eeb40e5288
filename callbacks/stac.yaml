# Sentinel's monitor of consecutive batches of chunks.
- callback: vla_robust.callbacks:STAC
