# ActMAD, with the settings of SALT's paper.
- callback: vla_robust.callbacks:ActMAD
