"""Which of a file's weights are stored as int8, and their values."""

from collections.abc import Hashable, Mapping
from itertools import accumulate

import numpy as np

FLOAT_SHARE = 0.03
"""Of a file's bytes. The smallest kernels cost little room, and rounding harms them most."""


def worth_rounding[Key: Hashable](sizes: Mapping[Key, int], float_bytes: float) -> list[Key]:
    """All but the smallest kernels, which together have at most so many bytes."""
    order = sorted(sizes, key=sizes.__getitem__)
    totals = accumulate(sizes[key] for key in order)
    return [key for key, total in zip(order, totals, strict=True) if total > float_bytes]


def rounded(kernel: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """The int8 values, and a scale for each output channel that broadcasts against them."""
    others = tuple(other for other in range(kernel.ndim) if other != axis % kernel.ndim)
    scales = np.maximum(np.abs(kernel).max(others, keepdims=True), 1e-20).astype(np.float32) / 127
    return np.round(kernel / scales).astype(np.int8), scales
