# An ablation of Anchor.
- callback: vla_robust.callbacks.anchor_ablations:AnchorWithout
  part: gate
