# The size that most backbones were pretrained at.
resolution: 224
batch_size: 32
resize: stretch
