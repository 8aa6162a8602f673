# Average pooling, dropout and one dense layer. Dropout is 0.3 unless it is set or compound scaling decides.
name: linear
dropout: null
