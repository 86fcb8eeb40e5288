# SALT as published (arXiv 2610.07946).
- callback: vla_robust.callbacks:SALT
