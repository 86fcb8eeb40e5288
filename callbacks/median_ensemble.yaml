# Median Temporal Ensembling (arXiv 2609.27167).
- callback: vla_robust.callbacks:TemporalEnsemble
  aggregator: median
