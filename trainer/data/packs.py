"""Resized pixels in the cache, found by the content of the image that they came from.

A pack holds the rows that one pass decoded for one spec, and the images' digests. So a moved copy of the data
finds its pixels, and a changed file adds a small pack beside the large one.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from trainer.cache import Cache, digest
from trainer.data.files import DIGEST_BYTES, content_digest
from trainer.data.images import DECODER, PixelSpec
from trainer.data.rows import Rows, RowWriter

_MAX_OPEN_PACKS = 24
"""Each pack in use holds a file open. The images of further packs are decoded again, into one."""


def find_rows(cache: Cache, spec: PixelSpec, digests: Collection[bytes]) -> dict[bytes, tuple[Rows, int]]:
    """The pack and the row of each of these images that is cached."""
    sized = []
    for path in cache.folder(_kind(spec)).glob("*.entry"):
        with suppress(FileNotFoundError):
            sized.append((path.stat().st_size, path))
    missing = set(digests)
    found: dict[bytes, tuple[Rows, int]] = {}
    in_use = 0
    for _, path in sorted(sized, reverse=True):
        if not missing or in_use == _MAX_OPEN_PACKS:
            break
        with suppress(OSError, ValueError):  # evicted meanwhile, or cut short by a power loss
            pack = Rows(path)
            held = np.frombuffer(pack.note(), f"V{DIGEST_BYTES}").tolist()
            if useful := {image: (pack, row) for row, image in enumerate(held) if image in missing}:
                found |= useful
                missing -= useful.keys()
                in_use += 1
                os.utime(path)
    return found


def affordable(cache: Cache, specs: Sequence[PixelSpec], image_count: int) -> list[PixelSpec]:
    """As many of the specs as fit the cache together, the smallest first."""
    kept, total = [], 0
    for spec in sorted(dict.fromkeys(specs), key=lambda spec: spec.size):
        total += image_count * spec.size**2 * 3
        if cache.fits(total):
            kept.append(spec)
    return kept


class PackWriter:
    def __init__(self, rows: RowWriter) -> None:
        self.rows = rows
        self.digests: dict[bytes, None] = {}

    def add(self, image: bytes, pixels: np.ndarray) -> None:
        if image not in self.digests:
            self.digests[image] = None
            self.rows.append(pixels[np.newaxis])


@contextmanager
def new_packs(cache: Cache, specs: Sequence[PixelSpec], job: str) -> Iterator[dict[PixelSpec, PackWriter]]:
    """Writers whose packs enter the cache when the block ends well. Processes with the same job take turns."""
    partials = {spec: cache.path(_kind(spec), job).with_suffix(".partial") for spec in specs}
    with FileLock(cache.path("jobs", job).with_suffix(".lock")), ExitStack() as cleanup:
        for partial in partials.values():
            cleanup.callback(partial.unlink, missing_ok=True)
        with ExitStack() as files:
            writers = {
                spec: PackWriter(RowWriter(files.enter_context(partial.open("wb"))))
                for spec, partial in partials.items()
            }
            yield writers
            for writer in writers.values():
                writer.rows.finish(b"".join(writer.digests))
        for spec, writer in writers.items():
            if writer.digests:
                _publish(cache, spec, partials[spec], content_digest(b"".join(writer.digests)).hex())


def _publish(cache: Cache, spec: PixelSpec, partial: Path, key: str) -> None:
    partial.replace(cache.path(_kind(spec), key))
    cache.trim()


def _kind(spec: PixelSpec) -> str:
    return f"pixels-{digest(spec, DECODER)}"
