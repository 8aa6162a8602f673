# EfficientNet-B0, the smallest of the family; its weights were trained at 224 px.
name: efficientnet_b0
