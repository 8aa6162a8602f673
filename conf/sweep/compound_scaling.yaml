# @package _global_
# python -m trainer -m sweep=compound_scaling data.path=DIR
# How should an EfficientNet grow: deeper, wider or at a higher resolution? The first stage searches α, β and γ under
# α·β²·γ² ≈ 2. The next raises φ for the best of them, and the rest spend the same nominal FLOPs (2^φ times B0's) on
# one dimension alone. Every model trains from scratch. Plots accuracy against the counted FLOPs.
defaults:
  - override /freeze: none
  - override /backbone: efficientnet_scaled
  - override /schedule: cosine
  - override /augment: crops

sweep:
  pruner: none
  scaling_tolerance: 0.1
  space:
    backbone.alpha: [1.1, 1.2, 1.4, 1.6]
    backbone.beta: [1.05, 1.1, 1.2]
    backbone.gamma: [1.05, 1.15, 1.25]
    backbone.phi: 1
  then:
    - name: compound
      from_best: 1
      space:
        backbone.phi: [2, 3]
    - name: depth alone
      space: {backbone.alpha: 2, backbone.beta: 1, backbone.gamma: 1, backbone.phi: [1, 2, 3]}
    - name: width alone
      space: {backbone.alpha: 1, backbone.beta: 1.4142, backbone.gamma: 1, backbone.phi: [1, 2, 3]}
    - name: resolution alone
      space: {backbone.alpha: 1, backbone.beta: 1, backbone.gamma: 1.4142, backbone.phi: [1, 2, 3]}
