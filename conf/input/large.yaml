# For fine detail, such as print.
resolution: 512
batch_size: 16
