# EfficientNet-B7; its weights were trained at 600 px.
name: efficientnet_b7
