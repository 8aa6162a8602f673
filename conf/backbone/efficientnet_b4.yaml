# EfficientNet-B4; its weights were trained at 320 px.
name: efficientnet_b4
