"""A split's pixels, from the cache where they fit and else straight from the images, with the same values."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from trainer.cache import Cache
from trainer.data.dataset import Dataset, Item
from trainer.data.files import content_digest
from trainer.data.images import Picture, PixelSpec, UnreadableImage
from trainer.data.packs import affordable, find_rows, new_packs
from trainer.data.rows import Rows
from trainer.data.threads import in_threads
from trainer.errors import InputError
from trainer.progress import Progress, silent


class Pixels:
    def __init__(self, items: Sequence[Item], spec: PixelSpec, cached: Mapping[bytes, tuple[Rows, int]]) -> None:
        self._items = items
        self._spec = spec
        self._cached = cached

    def __len__(self) -> int:
        return len(self._items)

    def take(self, indices: ArrayLike) -> np.ndarray:
        """The images at these places in the split, as uint8 of shape (n, size, size, 3)."""
        items = [self._items[index] for index in np.asarray(indices, np.int64).tolist()]
        places: dict[Rows | None, list[int]] = {}
        for place, item in enumerate(items):
            places.setdefault(self._cached[item.digest][0] if item.digest in self._cached else None, []).append(place)
        batch = np.empty((len(items), self._spec.size, self._spec.size, 3), np.uint8)
        for pack, held in places.items():
            wanted = [items[place] for place in held]
            if pack is None:
                rows = np.stack(list(in_threads(lambda item: reopen(item).pixels(self._spec), wanted)))
            else:
                rows = pack.take([self._cached[item.digest][1] for item in wanted])
            if len(held) == len(items):
                return rows
            batch[held] = rows
        return batch


def open_pixels(
    dataset: Dataset, split: str, spec: PixelSpec, cache: Cache | None, progress: Progress = silent
) -> Pixels:
    items = dataset.items[split]
    if cache is None:
        return Pixels(items, spec, {})
    digests = {item.digest for item in items}
    cached = find_rows(cache, spec, digests)
    if len(cached) < len(digests):
        fill_cache(dataset, items, [spec], cache, progress)
        cached = find_rows(cache, spec, digests)
    return Pixels(items, spec, cached)


def fill_cache(
    dataset: Dataset, items: Sequence[Item], specs: Sequence[PixelSpec], cache: Cache, progress: Progress
) -> None:
    """Decode what the cache lacks of these images, once for all specs."""
    specs = affordable(cache, specs, sum(dataset.counts.values()))
    distinct = {item.digest: item for item in items}
    with new_packs(cache, specs, job=dataset.fingerprint) as writers:
        missing = {spec: distinct.keys() - find_rows(cache, spec, distinct).keys() for spec in specs}
        todo = [item for item in distinct.values() if any(item.digest in images for images in missing.values())]

        def resize(item: Item) -> tuple[bytes, dict[PixelSpec, np.ndarray]]:
            picture = reopen(item)
            return item.digest, {spec: picture.pixels(spec) for spec in specs if item.digest in missing[spec]}

        for image, resized in in_threads(resize, todo, "Resizing images", progress):
            for spec, pixels in resized.items():
                writers[spec].add(image, pixels)


def reopen(item: Item) -> Picture:
    """The image, provided that it is still the one that was scanned."""
    try:
        data = item.blob.read_image()
        if content_digest(data) != item.digest:
            raise UnreadableImage("its content differs")
        return Picture(data)
    except UnreadableImage as error:
        raise InputError(f"{item.name} changed after the data was scanned ({error}). Run the command again.") from error
