"""Loads Keras in a worker: quietly, quickly, and with the settings that can only be made before the import."""

import gc
import importlib
import os
import platform
import sys
from pathlib import Path

from trainer.cores import usable_cores
from trainer.worker.gpus import gpus_are_hidden

ENVIRONMENT = {
    "KERAS_BACKEND": "tensorflow",
    "ORT_DISABLE_TELEMETRY": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # On a card that is newer than TensorFlow the driver compiles its kernels. This is the most that it can keep.
    "CUDA_CACHE_MAXSIZE": str(4 * 2**30),
}
# It also turns off autotuning, which would pick kernels by how fast they happened to run.
XLA_DETERMINISM = "--xla_gpu_deterministic_ops"
# Keras and TensorFlow import these wherever they are installed, which doubles the time. A worker uses none of them.
UNUSED = {
    "tensorflow": ("jax", "scipy", "sklearn", "pandas", "matplotlib", "tensorboard"),
    "jax": ("tensorflow", "sklearn", "pandas", "matplotlib"),
}
THREADS = "TF_NUM_INTRAOP_THREADS"


def worker_threads() -> int:
    """The CPU threads that this process may use."""
    return int(os.environ.get(THREADS) or 0) or usable_cores()


def thread_variables(threads: int) -> dict[str, str]:
    """For TensorFlow, for NumPy's BLAS and for JAX."""
    return dict.fromkeys((THREADS, "OMP_NUM_THREADS", "PJRT_NPROC"), str(threads))


def _configure_jax() -> None:
    own = os.environ.get("XLA_FLAGS", "").strip()
    if own and not own.startswith("-") and Path(own).is_file():  # XLA takes a file of flags too.
        own = Path(own).read_text()
    if XLA_DETERMINISM not in own:
        os.environ["XLA_FLAGS"] = f"{XLA_DETERMINISM}=true {own}".strip()
    if gpus_are_hidden():
        os.environ.setdefault("JAX_PLATFORMS", "cpu")  # Its CUDA plugin takes having no device for an error.


def configure_framework() -> None:
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if os.environ["KERAS_BACKEND"] == "jax":
        _configure_jax()
    if platform.machine().lower() in ("x86_64", "amd64"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # TensorFlow leaves it off on some CPUs that gain from it.


def load_keras() -> None:
    configure_framework()
    for name, value in thread_variables(worker_threads()).items():  # The libraries know nothing of CPU quotas.
        os.environ.setdefault(name, value)
    hidden = [name for name in UNUSED.get(os.environ["KERAS_BACKEND"], ()) if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        importlib.import_module("keras")
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()
        gc.enable()
    # Building and tracing make millions of objects that live on, and collecting often would only scan them again.
    gc.set_threshold(100_000, 20, 20)
