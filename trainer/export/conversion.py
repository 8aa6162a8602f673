"""Writes a saved model in other formats, and runs each in its own runtime against the trained model."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import keras
import numpy as np
from PIL import Image

from trainer.backend.base import Tensor
from trainer.errors import InputError
from trainer.export.keras_file import Logits, load_classifier, pooling_layer
from trainer.export.model_files import CONVERSIONS, EXCESS, Member, softmax
from trainer.export.runtimes import Converted
from trainer.progress import Progress
from trainer.scoring.familiarity import Reference

INPUT = "pixels"
TOLERANCE = 0.01
"""Of each probability, relative to itself, so that a model which is sure of every probe cannot hide a fault."""
_NEGLIGIBLE = 1e-12
_PROBE_GRAINS = (2, 4, 8, 16, 32)


def _probes(size: int) -> np.ndarray:
    """Fields of colour from coarse to fine. They need no data, which may be gone by now."""
    random = np.random.default_rng(0)
    fields = (Image.fromarray(random.integers(0, 256, (grain, grain, 3), np.uint8)) for grain in _PROBE_GRAINS)
    return np.stack([np.asarray(field.resize((size, size), Image.Resampling.BICUBIC)) for field in fields])


def _gelu(x: Tensor) -> Tensor:
    return x * (keras.ops.erf(x / math.sqrt(2)) + 1) * 0.5


@contextmanager
def _without_erfc(model: keras.Model) -> Iterator[None]:
    """TensorFlow's GELU takes the complementary error function, which ONNX lacks."""
    changed = [layer for layer in model.layers if getattr(layer, "activation", None) is keras.activations.gelu]
    for layer in changed:
        layer.activation = _gelu
    try:
        yield
    finally:
        for layer in changed:
            layer.activation = keras.activations.gelu


def write(model: keras.Model, name: str, path: Path, size: int) -> None:
    options = {}
    if name == "litert":
        from trainer.backend.tensorflow_formats import BUILT_IN_OPERATORS

        options["target_spec"] = BUILT_IN_OPERATORS
    signature = [keras.InputSpec("float32", (None, size, size, 3), name=INPUT)]
    kind = "tf_saved_model" if name == "savedmodel" else name
    with _without_erfc(model) if name == "onnx" else nullcontext():
        model.export(str(path), kind, verbose=False, input_signature=signature, **options)


def _with_excess(model: keras.Model, reference: Reference) -> keras.Model:
    """A Lambda may do here, since this model is only traced and never saved as a Keras file."""
    excess = keras.layers.Lambda(lambda features: reference.excess(features, keras.ops), output_shape=(), name=EXCESS)
    return keras.Model(model.inputs[0], [model.outputs[0], excess(pooling_layer(model).output)])


def _write_and_run(
    model: keras.Model, name: str, member: Member, pixels: np.ndarray, reference: Reference | None
) -> tuple[np.ndarray, np.ndarray | None]:
    if name == "keras":
        return keras.ops.convert_to_numpy(model(pixels.astype(np.float32))), None
    converted = member._replace(file=member.file.with_name(CONVERSIONS[name]))
    write(_with_excess(model, reference) if reference else model, name, converted.file, member.view.size)
    return Converted(converted).outputs(pixels)


def write_and_check(member: Member, classes: int, formats: Sequence[str], progress: Progress) -> dict[str, float]:
    """The largest error in a probability, for the Keras file and for each of `formats`."""
    model, probes = load_classifier(member.file), _probes(member.view.size)
    reference = member.reference if member.gives_excess else None
    answer = Logits(model, member.view.size, len(probes)).answer(probes, reference)
    expected, errors, names = softmax(answer.logits, member.temperature), {}, ["keras", *formats]
    for done, name in enumerate(names):
        progress(f"Writing and checking {name}", done, len(names))
        found, excess = _write_and_run(model, name, member, probes, reference)
        if found.shape != (len(probes), classes) or not np.allclose(found, expected, TOLERANCE, _NEGLIGIBLE):
            mend = "Put its own card beside the Keras file" if name == "keras" else "Choose another --format"
            raise InputError(f"As {name}, the model gives other probabilities, so nothing was exported. {mend}.")
        if excess is not None and answer.excess is not None and not np.allclose(excess, answer.excess, 0, TOLERANCE):
            raise InputError(f"As {name}, other images would be unfamiliar, so nothing was exported. Drop --familiar.")
        errors[name] = float(np.abs(found - expected).max())
    return errors
