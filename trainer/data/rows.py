"""Rows of one size in one file, written in order and read in any order.

Reads go through the file and not through a memory map, whose touched pages would count as resident memory.
The rows come first; a note, a JSON description and the description's length follow them.
"""

import json
import os
import threading
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike

_LENGTH_BYTES = 4


class RowWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._count = 0
        self._form: tuple[str, tuple[int, ...]] = ("uint8", ())

    def append(self, chunk: np.ndarray) -> None:
        """Add the rows that lie along the chunk's first axis."""
        form = (str(chunk.dtype), chunk.shape[1:])
        if self._count and form != self._form:
            raise ValueError(f"rows of {form} cannot follow rows of {self._form}")
        self._form = form
        self._count += len(chunk)
        self._file.write(_raw(np.ascontiguousarray(chunk)))

    def finish(self, note: bytes = b"") -> None:
        dtype, shape = self._form
        description = json.dumps({"dtype": dtype, "shape": shape, "count": self._count, "note": len(note)}).encode()
        self._file.write(note + description + len(description).to_bytes(_LENGTH_BYTES))
        self._file.flush()


def write_rows(path: Path, chunks: Iterable[np.ndarray]) -> None:
    """Write chunks of shape (rows, ...), holding only one of them at a time."""
    with path.open("wb") as file:
        writer = RowWriter(file)
        for chunk in chunks:
            writer.append(chunk)
        writer.finish()


class Rows:
    """The file stays open, so it stays readable after the cache evicts it. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._file.seek(-_LENGTH_BYTES, os.SEEK_END)
        length = int.from_bytes(self._file.read(_LENGTH_BYTES))
        self._file.seek(-_LENGTH_BYTES - length, os.SEEK_END)
        description = json.loads(self._file.read(length))
        self.dtype = np.dtype(description["dtype"])
        self.row_shape: tuple[int, ...] = tuple(description["shape"])
        self._count: int = description["count"]
        self._note_bytes: int = description["note"]
        self._row_bytes = self.dtype.itemsize * int(np.prod(self.row_shape))

    def __len__(self) -> int:
        return self._count

    def note(self) -> bytes:
        with self._lock:
            self._file.seek(self._count * self._row_bytes)
            return self._file.read(self._note_bytes)

    def take(self, indices: ArrayLike) -> np.ndarray:
        wanted = np.asarray(indices, np.int64).tolist()
        rows = np.empty((len(wanted), *self.row_shape), self.dtype)
        raw, size = _raw(rows), self._row_bytes
        with self._lock:
            for place, index in enumerate(wanted):
                if not 0 <= index < self._count:
                    raise IndexError(f"row {index} of {self._count}")
                self._file.seek(index * size)
                if self._file.readinto(raw[place * size : (place + 1) * size]) != size:
                    raise OSError(f"{self.path} is cut short; delete it")
        return rows


def _raw(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
