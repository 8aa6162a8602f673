# @package _global_
# python -m trainer recipe=fruits data.path=DIR
# VGG16 with batch norm, from scratch, on small images. The training set's mean is subtracted.
defaults:
  - override /freeze: none
  - override /backbone: vgg16_bn
  - override /schedule: cosine
  - override /optimizer: sgd
  - override /augment: crops

input:
  resolution: 64
schedule:
  warmup_epochs: 1
optimizer:
  weight_decay: 5.0e-4
  clip_norm: 5.0
train:
  epochs: 15
