# Rewind-IL's monitor of consecutive chunks.
- callback: vla_robust.callbacks:TIDE
