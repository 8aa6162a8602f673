# The convolutions of VGG-16; its weights were trained at 224 px.
name: vgg16
