# EfficientNetV2-B2; its weights were trained at 208 px.
name: efficientnetv2_b2
