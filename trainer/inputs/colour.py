"""Colour jitter, as one matrix for each image."""

from functools import lru_cache

import numpy as np
from keras import ops

from trainer.backend import Spec, backend
from trainer.backend.base import Tensor
from trainer.backend.charged import Charged
from trainer.config.inputs import AugmentSettings
from trainer.inputs.warp import rounded

DRAWS = 3
_GREY = np.tile([0.299, 0.587, 0.114], (3, 1))
"""Gives each channel the luma of BT.601."""
_QUARTER_TURN = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)
"""About the axis of the greys."""


def matrices(draws: np.ndarray, augment: AugmentSettings) -> np.ndarray:
    """From draws between -1 and 1. Hue and saturation keep each pixel's luma."""
    brightness, saturation, hue = draws.T[..., None, None] * np.reshape(augment.jitter, (3, 1, 1, 1))
    turn = np.cos(2 * np.pi * hue) * np.eye(3) + np.sin(2 * np.pi * hue) * _QUARTER_TURN
    return ((1 + brightness) * (_GREY + (1 + saturation) * (np.eye(3) - _GREY) @ turn)).astype(np.float32)


@lru_cache(maxsize=16)
def compile_jitter(shape: tuple[int, ...]) -> Charged:
    """From pixels of `shape` and their `matrices` to pixels."""

    def jitter(pixels: Tensor, table: Tensor) -> Tensor:
        images, table = ops.cast(pixels, "float32"), table[:, None, None]
        return rounded(sum(images[..., channel, None] * table[..., channel] for channel in range(3)))

    specs = [Spec(shape, "uint8"), Spec((shape[0], 3, 3), "float32")]
    return Charged("colour jitter", backend.compile(jitter, specs, xla=True))
