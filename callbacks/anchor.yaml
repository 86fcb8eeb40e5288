# Ours: restores a faulty frame from remembered clean ones.
- callback: vla_robust.callbacks:Anchor
