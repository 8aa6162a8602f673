# @package _global_
# python -m trainer -m sweep=freeze_depth data.path=DIR
# How much of the backbone is worth training? Plots accuracy and seconds against the share that stays frozen.
defaults:
  - override /schedule: cosine

train:
  epochs: 8
sweep:
  pruner: none
  space:
    freeze.depth: [1.0, 0.85, 0.6, 0.3, 0.0]
