# @package _global_
# python -m trainer -m sweep=head data.path=DIR
# Does a larger head, or attention pooling, beat the linear one, and with how much dropout?
sweep:
  space:
    head: [linear, mlp, attention]
    head.width: [256, 1024]
    head.depth: [1, 2]
    head.dropout: [0.1, 0.3, 0.5]
