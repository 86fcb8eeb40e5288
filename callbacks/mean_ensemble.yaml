# Temporal ensembling with exponential weights, the baseline of arXiv 2609.27167.
- callback: vla_robust.callbacks:TemporalEnsemble
  aggregator: mean
