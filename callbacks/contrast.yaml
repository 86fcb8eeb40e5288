# Plain contrast matching behind Anchor's gate: its baseline.
- callback: vla_robust.callbacks:ContrastMatching
