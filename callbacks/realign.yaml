# Warps the frames of a bumped camera back to the view of the calibration.
- callback: vla_robust.callbacks:Realign
