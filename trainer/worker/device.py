"""The hardware that a worker trains on: its name, its best precision and its memory."""

import os
import sys
import threading
from typing import Self

import keras
import psutil

from trainer.backend import backend
from trainer.config.settings import Settings
from trainer.config.training import Precision
from trainer.cores import cpu_facts, cpu_name
from trainer.worker.startup import worker_threads

MEGABYTE = 2**20


def cpu_is_fast_at_bfloat16() -> bool:
    """Only oneDNN has fast bfloat16 kernels, and only with these instructions."""
    with_onednn = keras.backend.backend() == "tensorflow" and os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1"
    return with_onednn and "avx512_bf16" in cpu_facts().get("flags", "").split()


def describe_device() -> str:
    """The number of threads is part of it, since it decides the order of sums."""
    return backend.gpu or f"{cpu_name()}, {worker_threads()} CPU threads"


def kernel_settings() -> str:
    """What selects the kernels, and with them the rounding."""
    name = keras.backend.backend()
    onednn = f", oneDNN {os.environ.get('TF_ENABLE_ONEDNN_OPTS')}" if name == "tensorflow" else ""
    return f"{name} {sys.modules[name].__version__}{onednn}"


def choose_precision(settings: Settings) -> Precision:
    if settings.train.precision != "auto":
        return settings.train.precision
    if backend.gpu:
        return "mixed_bfloat16" if backend.gpu_has_bfloat16 else "mixed_float16"
    return "mixed_bfloat16" if cpu_is_fast_at_bfloat16() else "float32"


class PeakMemory:
    """Samples this process's resident memory. The system's own high-water mark would span all of a worker's trials."""

    def __enter__(self) -> Self:
        self._peak = 0
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample, daemon=True)
        self._sampler.start()
        return self

    def _sample(self) -> None:
        process = psutil.Process()
        while True:
            self._peak = max(self._peak, process.memory_info().rss)
            if self._done.wait(0.05):
                return

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._sampler.join()
        self.metrics = {"peak_memory_mb": self._peak / MEGABYTE}
        if backend.gpu:
            self.metrics["peak_gpu_memory_mb"] = backend.take_peak_gpu_bytes() / MEGABYTE
