"""A backbone of three blocks with every kind of layer that the trainer treats specially, and quick to trace."""

TINY = f"{__file__}:tiny"


def tiny():
    import keras
    from keras import layers

    def normalised(tensor, name):
        norm = layers.BatchNormalization(
            momentum=0.9,
            moving_mean_initializer=keras.initializers.RandomNormal(stddev=0.2),
            moving_variance_initializer=keras.initializers.RandomUniform(0.5, 1.5),
            beta_initializer=keras.initializers.RandomNormal(stddev=0.2),
            name=f"{name}_norm",
        )
        return layers.Activation("silu", name=name)(norm(tensor))

    pixels = keras.Input((None, None, 3))
    stem = normalised(layers.Conv2D(8, 3, strides=2, padding="same", use_bias=False, name="stem_conv")(pixels), "stem")
    branch = normalised(layers.DepthwiseConv2D(3, padding="same", name="middle_conv")(stem), "branch")
    middle = layers.Add(name="middle")([stem, layers.Dropout(0.2, (None, 1, 1, 1), name="middle_drop")(branch)])
    top = normalised(layers.Conv2D(24, 3, strides=2, padding="same", name="top_conv")(middle), "top")
    return keras.Model(pixels, top), ["stem", "middle", "top"]
