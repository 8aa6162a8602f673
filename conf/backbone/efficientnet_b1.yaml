# EfficientNet-B1; its weights were trained at 224 px.
name: efficientnet_b1
