# EfficientNet-B2; its weights were trained at 256 px.
name: efficientnet_b2
