# @package _global_
# EfficientNet-B0 with depth, width and resolution times alpha, beta and gamma to the power phi.
defaults:
  - override /freeze: none

backbone:
  name: efficientnet_scaled
  weights: random
