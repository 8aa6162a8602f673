"""Runs TensorFlow's own file formats as their users will: by the serving signature, without Keras."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from trainer.worker.startup import worker_threads

BUILT_IN_OPERATORS = {"supported_ops": [tf.lite.OpsSet.TFLITE_BUILTINS]}
"""Keras would also allow TensorFlow's, which this interpreter has and a phone's lacks."""
_SIGNATURE = "serving_default"


def open_saved_model(path: Path, threads: None) -> Callable[[np.ndarray], list[np.ndarray]]:
    """It has the threads of the process."""
    loaded = tf.saved_model.load(str(path))
    (name,) = loaded.signatures[_SIGNATURE].structured_input_signature[1]

    def run(values: np.ndarray) -> list[np.ndarray]:
        return [output.numpy() for output in loaded.signatures[_SIGNATURE](**{name: tf.constant(values)}).values()]

    return run


def open_litert(path: Path, threads: int | None) -> Callable[[np.ndarray], list[np.ndarray]]:
    interpreter = tf.lite.Interpreter(model_content=path.read_bytes(), num_threads=threads or worker_threads())
    signature = interpreter.get_signature_runner(_SIGNATURE)
    (name,) = signature.get_input_details()
    return lambda values: list(signature(**{name: values}).values())
