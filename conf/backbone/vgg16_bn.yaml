# VGG-16 with batch norm, dropout and two dense layers of 4,096, to train from scratch.
name: vgg16_bn
weights: random
