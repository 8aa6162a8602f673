"""Runs an ONNX file in ONNX Runtime. It needs neither Keras nor TensorFlow."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from trainer.errors import InputError


def open_onnx(path: Path, threads: int | None) -> Callable[[np.ndarray], list[np.ndarray]]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError:
        raise InputError(f"Running {path} needs onnxruntime. In the checkout, run: pip install '.[onnx]'") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    (pixels,) = session.get_inputs()
    return lambda values: session.run(None, {pixels.name: values})
