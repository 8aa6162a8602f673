# The head trains first; then the blocks join from the top, each stage at a lower rate.
depth: 0.0
stages: 3
stage_epochs: 2
stage_lr_factor: 0.5
