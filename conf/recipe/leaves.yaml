# @package _global_
# python -m trainer recipe=leaves data.path=DIR
# Plant diseases, where frozen features stall: the whole backbone is fine-tuned, on images turned any way up.
# Compare backbones with: python -m trainer -m recipe=leaves sweep=backbones
defaults:
  - override /freeze: none
  - override /schedule: cosine
  - override /optimizer: adamw
  - override /augment: leaves

schedule:
  warmup_epochs: 0.5
train:
  epochs: 8
  class_weights: balanced
