# EfficientNetV2-S; its weights were trained on ImageNet-21k, then on ImageNet-1k at 300 px.
name: efficientnetv2_s
