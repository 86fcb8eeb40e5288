# Our method for faults that nobody has named: a small network restores each faulty frame.
- callback: vla_robust.callbacks:Restore
