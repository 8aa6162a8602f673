# EfficientNetV2-B1; its weights were trained at 192 px.
name: efficientnetv2_b1
