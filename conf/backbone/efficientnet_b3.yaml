# EfficientNet-B3; its weights were trained at 288 px.
name: efficientnet_b3
