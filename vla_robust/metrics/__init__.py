"""Physical indicators, paired statistics and their torchmetrics. Only `aggregates` loads torch."""
