# EfficientNet-B6; its weights were trained at 528 px.
name: efficientnet_b6
