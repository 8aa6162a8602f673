# A straight line, from the full rate to final_factor of it at the end of train.epochs.
name: linear
final_factor: 0.0
