# Inception-ResNet-v2; it needs at least 75 px, and its weights were trained at 299 px.
name: inception_resnet_v2
