# Half a cosine wave, from the full rate to final_factor of it at the end of train.epochs.
name: cosine
final_factor: 0.0
