# @package _global_
# Rescale the short side, then a random crop and flip for training and the centre crop for evaluation.
augment:
  random_crop: true
  flip_horizontal: true
input:
  resize: crop
  crop_fraction: 0.875
