"""A backbone and a data set that train in a second."""

import numpy as np
from PIL import Image

TINY = f"{__file__}:tiny"


def tiny(dropout=0.2):
    """Three blocks with every kind of layer that the trainer treats specially."""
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
    middle = layers.Add(name="middle")([stem, layers.Dropout(dropout, (None, 1, 1, 1), name="middle_drop")(branch)])
    top = normalised(layers.Conv2D(24, 3, strides=2, padding="same", name="top_conv")(middle), "top")
    return keras.Model(pixels, top), ["stem", "middle", "top"]


def tiny_without_dropout():
    return tiny(0)


def wide():
    """Most of its file is weights."""
    import keras

    body, blocks = tiny()
    tensor = keras.layers.Conv2D(1024, 3, padding="same", activation="relu", name="wide")(body.outputs[0])
    return keras.Model(body.inputs[0], tensor), [*blocks, "wide"]


def write_stripes(folder):
    """Three classes of noisy, tinted stripes, which the backbone learns in a few epochs but not at once."""
    random = np.random.default_rng(0)
    for index, name in enumerate(["NA", "[bold]é猫", "=1+1"]):
        (folder / name).mkdir(parents=True)
        for number in range(30):
            pixels = random.normal(120, 45, (40, 48, 3)) + random.normal(0, 25, (5, 6, 3)).repeat(8, 0).repeat(8, 1)
            pixels[:: index + 2, :, index] += 60
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name / f"{number}.png")
    return folder
