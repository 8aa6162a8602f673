# EfficientNetV2-B0, the default; its weights were trained at 192 px.
name: efficientnetv2_b0
