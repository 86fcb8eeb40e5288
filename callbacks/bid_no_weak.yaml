# Bidirectional decoding, for a policy of which no early checkpoint exists.
- callback: vla_robust.callbacks:BID
  weak: false
