# @package _global_
# python -m trainer -m sweep=probe_then_tune data.path=DIR
# Which backbone is best once fine-tuned? A linear probe on cached features ranks them all, and only the best two are
# fine-tuned: from their trained heads, with a first epoch at low resolution, and by successive halving.
defaults:
  - override /schedule: cosine

train:
  epochs: 9
sweep:
  pruner: none
  space:
    backbone: [efficientnetv2_b0, efficientnet_b0, resnet18, resnet50, densenet121]
    optimizer.lr: 3.0e-3
  then:
    - name: tune
      from_best: 2
      pruner: halving
      space:
        freeze.depth: [0.3, 0.6]
        freeze.head_epochs: 10
        input.early_epochs: 1
        optimizer.lr: [3.0e-4, 1.0e-3]
