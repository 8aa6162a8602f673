# @package _global_
# python -m trainer recipe=efficientnet data.path=DIR
# An EfficientNet of any size, from scratch, with the paper's α, β and γ, optimiser and weight averaging.
# The best that a budget allows: python -m trainer -m recipe=efficientnet backbone.phi=0,1,2,3 sweep.max_flops=1e9
defaults:
  - override /freeze: none
  - override /backbone: efficientnet_scaled
  - override /schedule: cosine
  - override /optimizer: rmsprop
  - override /augment: crops

schedule:
  warmup_epochs: 2
optimizer:
  weight_decay: 1.0e-5
  ema: 0.999
augment:
  label_smoothing: 0.1
train:
  epochs: 60
  patience: 15
