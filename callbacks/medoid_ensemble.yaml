# Temporal ensembling that executes only actions which some chunk proposed.
- callback: vla_robust.callbacks:TemporalEnsemble
  aggregator: medoid
