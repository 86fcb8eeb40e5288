# Bidirectional decoding, with the settings of SALT's paper.
- callback: vla_robust.callbacks:BID
