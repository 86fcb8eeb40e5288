# @package _global_
# The layout of SALT's Table 1, on the tabletop.
defaults: [tabletop_corruptions, _self_]
methods: [frozen, self_training, actmad, bid, salt]
