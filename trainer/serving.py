"""The saved model behind MLflow's `pyfunc` interface: images in, class names out."""

import io
import json
from os import PathLike
from pathlib import Path
from typing import Any

import keras
import numpy as np
from PIL import Image

from trainer.data.images import PixelSpec, read_pixels
from trainer.model_files import MODEL_CARD, MODEL_FILE

BATCH_SIZE = 32


def _as_list(images: Any) -> list[Any]:
    if isinstance(images, str | bytes | PathLike) or (isinstance(images, np.ndarray) and images.ndim == 3):
        return [images]
    if hasattr(images, "columns"):
        if len(images.columns) != 1:
            raise ValueError(f"Give a table with one column of images; this one has {list(images.columns)}.")
        return list(images.iloc[:, 0])
    return list(images)


class Predictor:
    def __init__(self, folder: Path) -> None:
        card = json.loads((folder / MODEL_CARD).read_text(encoding="utf-8"))
        self._classes = np.array(card["classes"], dtype=object)
        self._view = PixelSpec(**card["input"])
        self._model = keras.saving.load_model(folder / MODEL_FILE, compile=False)

    def _pixels(self, image: Any) -> np.ndarray:
        if isinstance(image, str | PathLike):
            return read_pixels(Path(image), self._view)
        if isinstance(image, bytes):
            return read_pixels(image, self._view)
        array = np.asarray(image)
        if array.ndim != 3 or array.shape[2] != 3 or (array.dtype.kind == "f" and 0 < array.max() <= 1):
            raise ValueError("An image must be a path, a file's bytes, or an RGB array with values from 0 to 255.")
        file = io.BytesIO()
        Image.fromarray(array.clip(0, 255).round().astype(np.uint8)).save(file, "BMP")
        return read_pixels(file.getvalue(), self._view)

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> np.ndarray:
        """The class name of each image: a path, a file's bytes or an RGB array, resized as in training."""
        images, best = _as_list(model_input), []
        for start in range(0, len(images), BATCH_SIZE):
            batch = np.stack([self._pixels(image) for image in images[start : start + BATCH_SIZE]])
            best.extend(self._model.predict_on_batch(batch.astype(np.float32)).argmax(1))
        return self._classes[best]


def _load_pyfunc(path: str) -> Predictor:
    """MLflow calls this by name."""
    return Predictor(Path(path))
