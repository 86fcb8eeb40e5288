# Mean-embedding replacement, after "Blackout vs. Freeze" (arXiv 2609.39145).
- callback: vla_robust.callbacks:MeanEmbedding
