# Average pooling and hidden layers, with dropout before each dense layer.
name: mlp
width: 512
depth: 1
dropout: null
