# @package _global_
# DART (arXiv 2607.00666): the base, plus a one-shot fine-tune after the change, minus one from before it.
defaults: [one_shot, _self_]
name: dart
dart:
  alpha: ${if_builtin:1.2,0.8}
