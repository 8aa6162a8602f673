# @package _global_
# VGG-16 with batch norm, dropout and two dense layers of 4,096, to train from scratch.
defaults:
  - override /freeze: none

backbone:
  name: vgg16_bn
  weights: random
