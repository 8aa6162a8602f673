# DenseNet-121; its weights were trained at 224 px.
name: densenet121
