# ResNet-50; its weights were trained at 224 px.
name: resnet50
