# @package _global_
# python -m trainer -m sweep=augmentation data.path=DIR
# Which augmentation helps, and do mixup and label smoothing add to it? Augmented trials start slowly, so none is pruned.
defaults:
  - override /freeze: top
  - override /schedule: cosine

train:
  epochs: 10
sweep:
  pruner: none
  space:
    augment: [none, cards, leaves, crops]
    augment.mixup: [0.0, 0.2]
    augment.label_smoothing: [0.0, 0.1]
