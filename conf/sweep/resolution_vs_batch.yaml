# @package _global_
# python -m trainer -m sweep=resolution_vs_batch data.path=DIR
# How much resolution does the data need, and which batch size suits it? Draws a heatmap of the two.
sweep:
  space:
    input.resolution: [96, 128, 160, 224]
    input.batch_size: [16, 32, 64]
