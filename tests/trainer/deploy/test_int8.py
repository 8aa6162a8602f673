import keras
import numpy as np
import pytest
from keras import layers

from trainer.data.images.decode import PixelSpec
from trainer.deploy import quantizing
from trainer.deploy.rounding import rounded, worth_rounding
from trainer.export.conversion import write
from trainer.export.model_files import CONVERSIONS, Member
from trainer.export.runtimes import Converted
from trainer.progress import silent

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 2, 2, 3), np.uint8).repeat(8, 1).repeat(8, 2)


@pytest.fixture(scope="module", params=["onnx", "litert"])
def member(request, tmp_path_factory):
    keras.utils.set_random_seed(0)
    pixels = keras.Input((None, None, 3))
    tensor = layers.Conv2D(96, 3, 2, activation="relu")(layers.Rescaling(1 / 64, -2)(pixels))
    tensor = layers.Conv2D(256, 3, activation="relu")(layers.DepthwiseConv2D(3, padding="same")(tensor))
    logits = layers.Dense(5, name="head_logits")(layers.GlobalAveragePooling2D(name="head_pool")(tensor))
    model = keras.Model(pixels, layers.Softmax(name="head_out")(layers.Rescaling(20, name="head_scale")(logits)))
    write(model, request.param, file := tmp_path_factory.mktemp("float") / CONVERSIONS[request.param], 16)
    return Member(file, PixelSpec(16), 1, None)


@pytest.mark.parametrize(("most_moved", "form"), [(0.05, "weights and activations"), (0, "weights")])
def test_activations_are_in_int8_only_if_they_survive_it(member, most_moved, form, monkeypatch):
    monkeypatch.setattr(quantizing, "MOST_MOVED", most_moved)
    target = member.file.with_stem("int8")
    assert quantizing.quantize(member, target, PIXELS[:16], PIXELS[16:], silent) == form
    assert 3 * target.stat().st_size < member.file.stat().st_size
    before, after = (Converted(own).outputs(PIXELS)[0] for own in (member, member._replace(file=target)))
    assert before.std(0).max() > 0.03 and 0 < np.abs(after - before).mean() < 0.01


def test_each_channel_has_its_own_scale_and_the_smallest_kernels_stay():
    kernel = np.random.default_rng(0).normal(size=(9, 3)).astype(np.float32) * np.float32([1000, 0.001, 0])
    values, scales = rounded(kernel, -1)
    assert (np.abs(values * scales - kernel) <= np.abs(kernel).max(0) / 253).all()
    assert worth_rounding({"a": 100, "b": 4, "c": 5, "d": 6}, 10) == ["d", "a"]
