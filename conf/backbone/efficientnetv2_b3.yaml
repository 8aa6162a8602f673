# EfficientNetV2-B3; its weights were trained at 240 px.
name: efficientnetv2_b3
