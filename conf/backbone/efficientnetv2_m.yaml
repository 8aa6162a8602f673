# EfficientNetV2-M; its weights were trained on ImageNet-21k, then on ImageNet-1k at 384 px.
name: efficientnetv2_m
