# For quick trials on a CPU.
resolution: 128
batch_size: 32
