# ResNet-18; its weights were trained at 224 px.
name: resnet18
