# EfficientNet-B5; its weights were trained at 448 px.
name: efficientnet_b5
