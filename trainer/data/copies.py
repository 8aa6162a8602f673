"""Find images that are the same picture, saved again or resized, by comparing small thumbnails."""

from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

SIDE = 16
SIGNATURE_BYTES = SIDE * SIDE * 3

MAX_DIFFERENCE = 2.5
"""The root mean square difference of two copies' thumbnails, in levels of 255."""
MAX_SHARE_OF_CONTRAST = 0.1
"""The same as a share of the thumbnails' own contrast, so that faint or dark images are not all alike."""
MAX_LOCAL_DIFFERENCE = 8
"""The largest difference in brightness of one thumbnail pixel. Another symbol in a corner exceeds it."""

METHOD = (1, SIDE, MAX_DIFFERENCE, MAX_SHARE_OF_CONTRAST, MAX_LOCAL_DIFFERENCE)
"""Part of the cache key. Raise the number when the same images would give other pairs."""

_NEIGHBOURS = 3
_BLOCK = 256
_WINDOW = 4096

Pair = tuple[int, int]


def signature(image: Image.Image) -> np.ndarray:
    # A smooth filter is less upset than a box by the part of a pixel that resizing shifts things.
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=4)
    return np.asarray(small).reshape(-1)


def near_copies(signatures: np.ndarray, labels: np.ndarray) -> list[Pair]:
    """Pairs within a class that link up all near-copies. Classes are never linked: their images may differ by a dot."""
    order = np.argsort(labels, kind="stable")
    classes = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    return [pair for members in classes if len(members) > 1 for pair in _similar(signatures, members)]


def look_alikes(signatures: np.ndarray, labels: np.ndarray) -> list[Pair]:
    """Pairs of different classes that would count as near-copies within one class."""
    return list(_similar(signatures, np.arange(len(labels)), labels))


def link(count: int, pairs: Iterable[Pair]) -> list[int]:
    """For each of `count` things, the lowest one that a chain of pairs joins it to."""
    parent = list(range(count))

    def root(node: int) -> int:
        while parent[node] != node:
            parent[node] = parent[parent[node]]
            node = parent[node]
        return node

    for first, second in pairs:
        low, high = sorted((root(first), root(second)))
        parent[high] = low
    return [root(node) for node in range(count)]


def _similar(signatures: np.ndarray, members: np.ndarray, apart: np.ndarray | None = None) -> Iterator[Pair]:
    """Sorted by brightness, each image meets the next few thousand, so the work grows linearly."""
    coarse = np.concatenate([_coarse(signatures[part]) for part in np.array_split(members, len(members) // 4096 + 1)])
    brightness = coarse.mean(axis=1)
    order = np.argsort(brightness, kind="stable")
    members, coarse, brightness = members[order], coarse[order], brightness[order]
    norms = np.square(coarse).sum(axis=1)
    for start in range(0, len(members), _BLOCK):
        stop = min(start + _BLOCK, len(members))
        reach = np.searchsorted(brightness, brightness[stop - 1] + MAX_DIFFERENCE, side="right")
        end = min(int(reach), stop + _WINDOW)
        # Averaging never widens a difference, so this bound loses no pair.
        distance = norms[start:stop, None] + norms[start:end] - 2 * (coarse[start:stop] @ coarse[start:end].T)
        distance[:, : stop - start][np.tri(stop - start, dtype=bool)] = np.inf
        if apart is not None:
            distance[apart[members[start:stop], None] == apart[members[start:end]]] = np.inf
        rows = np.arange(stop - start)
        for _ in range(_NEIGHBOURS if apart is None else 1):
            nearest = distance.argmin(axis=1)
            close = distance[rows, nearest] <= MAX_DIFFERENCE**2 * coarse.shape[1]
            if not close.any():
                break
            distance[rows, nearest] = np.inf
            first, second = members[start + rows[close]], members[start + nearest[close]]
            same = _same_picture(signatures[first], signatures[second])
            yield from zip(first[same].tolist(), second[same].tolist(), strict=True)


def _coarse(signatures: np.ndarray) -> np.ndarray:
    """4 by 4 thumbnails of whole numbers around zero, whose products are exact on every machine."""
    cell = SIDE // 4
    sums = signatures.reshape(-1, 4, cell, 4, cell * 3).sum(axis=2, dtype=np.uint16).reshape(-1, 16, cell, 3)
    return np.rint(sums.sum(axis=2) / cell**2 - 128).astype(np.float32).reshape(-1, 48)


def _same_picture(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    one, other = (signatures.reshape(-1, SIDE * SIDE, 3).astype(np.float64) for signatures in (first, second))
    difference = one - other
    overall = np.sqrt(np.square(difference).mean(axis=(1, 2)))
    local = np.abs(difference @ [0.299, 0.587, 0.114]).max(axis=1)
    contrast = np.sqrt(np.minimum(one.var(axis=1).mean(axis=1), other.var(axis=1).mean(axis=1)))
    return (overall < np.minimum(MAX_DIFFERENCE, MAX_SHARE_OF_CONTRAST * contrast)) & (local <= MAX_LOCAL_DIFFERENCE)
