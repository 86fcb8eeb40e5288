# @package _global_
# All three training-time faults, each at its own recipe's rate. A sample gets at most one, so half stay clean.
defaults: [blackout, delayed, corruptions, _self_]
name: combined
