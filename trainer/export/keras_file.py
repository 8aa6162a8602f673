"""Writes a classifier as a `.keras` file, reads it back and runs it."""

from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np

from trainer.backend.keras_internals import speed_up_saving
from trainer.export.model_files import LOGITS, Answer, unreadable
from trainer.inputs.chunks import chunk_size, downloaded, in_chunks
from trainer.inputs.transfer import Streamed, Take
from trainer.models.graph import Operation
from trainer.models.inference import compile_inference
from trainer.scoring.familiarity import Reference


def calibrated(model: keras.Model, temperature: float) -> keras.Model:
    """`model` gives logits, and the result probabilities."""
    scaled = keras.layers.Rescaling(1 / temperature, name="head_temperature")(model.outputs[0])
    return keras.Model(model.inputs[0], keras.layers.Softmax(name="head_probabilities")(scaled), name="classifier")


def save_classifier(model: keras.Model, temperature: float, file: Path) -> None:
    speed_up_saving()
    calibrated(model, temperature).save(file)


def load_classifier(file: Path) -> keras.Model:
    speed_up_saving()
    try:
        model = keras.saving.load_model(file, compile=False)
        model.get_layer(LOGITS)
    except MemoryError:
        raise
    except Exception as error:  # zipfile, JSON, HDF5 and Keras each fail with types of their own
        raise unreadable(file, error) from error
    return model


def pooling_layer(model: keras.Model) -> Operation:
    """The one that gives the head its features, of all backbones."""
    layers = {layer.name: layer for layer in model.layers}
    return layers.get("head_joined", layers.get("head_pool"))


class Logits:
    """A classifier's scores before calibration. The test split and every later image go through here."""

    def __init__(self, model: keras.Model, resolution: int, micro_batch_size: int | None) -> None:
        self.model, operations = model, model.operations
        last = operations.index(model.get_layer(LOGITS))
        self._run = compile_inference(operations[1 : last + 1], model.inputs[0], also=pooling_layer(model))
        self.classes: int = operations[last].units
        self.chunk = chunk_size(resolution, micro_batch_size)

    def with_features(self, take: Take, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A chunk at a time: the logits, and the pooled features that they follow from."""
        chunks = Streamed(take).read(in_chunks(np.arange(count), self.chunk))
        for rows in downloaded(map(self._run, chunks), count):
            yield rows[:, : self.classes].copy(), rows[:, self.classes :]

    def in_chunks(self, take: Take, count: int) -> Iterator[np.ndarray]:
        return (logits for logits, _ in self.with_features(take, count))

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return np.concatenate(list(self.in_chunks(pixels.__getitem__, len(pixels))))

    def answer(self, pixels: np.ndarray, reference: Reference | None) -> Answer:
        logits, features = map(np.concatenate, zip(*self.with_features(pixels.__getitem__, len(pixels)), strict=True))
        return Answer(logits, reference.excess(features) if reference else None)
