"""The seam to the framework under Keras. Nothing outside this package imports TensorFlow or JAX."""

import keras

from trainer.backend.base import Backend, Spec
from trainer.errors import InputError

__all__ = ["Spec", "backend"]


def _load() -> Backend:
    name = keras.backend.backend()
    if name == "tensorflow":
        from trainer.backend.on_tensorflow import TensorFlowBackend

        return TensorFlowBackend()
    if name == "jax":
        from trainer.backend.on_jax import JaxBackend

        return JaxBackend()
    raise InputError(f"KERAS_BACKEND={name} is not supported. Use tensorflow or jax.")


keras.config.set_image_data_format("channels_last")
backend = _load()
