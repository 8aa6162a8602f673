"""The way into the data reader: find the files, list, scan and split the images, and warm the pixel cache."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from trainer.cache.store import Cache
from trainer.data.assemble import assemble
from trainer.data.dataset import Dataset
from trainer.data.images.decode import PixelSpec
from trainer.data.images.held_out_views import with_held_out_views
from trainer.data.images.pixels import fill_cache
from trainer.data.layouts import read_layout
from trainer.data.listing import Listing, Skipped, Source
from trainer.data.scan import scan
from trainer.data.settings import DataSettings
from trainer.data.splitting.assignment import Assignment
from trainer.data.splitting.inherited import beyond
from trainer.data.storage.archives import SET_ENCODING, is_archive
from trainer.data.storage.files import MISSING
from trainer.data.storage.locate import open_source
from trainer.errors import InputError
from trainer.progress import Progress, silent
from trainer.text import some

Divide = Callable[[Iterable[Assignment]], Dataset]
"""Splits the images, given the records of their earlier splits."""
Keeper = Callable[[Divide], Dataset]
"""Supplies those records, and keeps the new one."""


def afresh(divide: Divide) -> Dataset:
    return divide(())


def load_dataset(
    settings: DataSettings,
    cache: Cache,
    progress: Progress = silent,
    specs: Sequence[PixelSpec] = (),
    keeper: Keeper = afresh,
) -> Dataset:
    """The checked and split data. Pixels for `specs` are in the cache on return, as far as its budget allows."""
    source = open_source(settings, cache, progress)
    layout, listing = read_layout(source)
    dataset = _read(source, layout, listing, specs, keeper)
    dataset = replace(dataset, resplit=partial(_as_recorded, settings, cache, keeper is afresh))
    if specs:
        fill_cache(dataset, [item for items in dataset.items.values() for item in items], specs, cache, progress)
    findings = dataset.findings
    faults = {
        "images that belong together lie in different splits": findings.mended_leak,
        f"{findings.dependent_tests:,} test images are not independent of validation": findings.dependent_tests,
        "names in tar files are misread": source.has_foreign_names,
        "the classes are numbers and not names": listing.class_names,
        "classes of one image are not validated": findings.held_out_views,
    }
    if fault := next((text for text, applies in faults.items() if applies), None):
        return replace(dataset, reread=partial(_as_first_release, settings, cache, fault))
    return dataset


def _as_recorded(
    settings: DataSettings, cache: Cache, is_fresh: bool, dataset: Dataset, record: Assignment | None
) -> Dataset | None:
    """None where that cannot help: the record is of other images, or there is none and the splits are fresh already."""
    own = dataset.assignment
    if not (record.rules == own.rules and np.array_equal(record.marks, own.marks) if record else not is_fresh):
        return None
    source = open_source(settings, cache, silent)
    try:
        stored = _read(source, *read_layout(source), keeper=lambda divide: divide([record] if record else []))
        stored = beyond(stored, record.seen) if record and record.seen else stored
    except InputError:  # Then no sweep was stored with it.
        return None
    return _noted(stored, "This sweep keeps the splits that it was made with. A new sweep.name gets today's.")


def _noted(dataset: Dataset, note: str) -> Dataset:
    return replace(dataset, findings=replace(dataset.findings, notes=(*dataset.findings.notes, note)))


def _as_first_release(settings: DataSettings, cache: Cache, fault: str, dataset: Dataset) -> Dataset | None:
    try:
        source = open_source(settings, cache, silent, as_first_release=True)
        earlier = _read(source, *read_layout(source))
    except InputError:  # Then that release stored no sweep on this data.
        return None
    if earlier.fingerprint == dataset.fingerprint:
        return None
    note = f"This sweep keeps the data as it was read then, in which {fault}. A new sweep.name starts without that."
    return _noted(earlier, note)


def _read(
    source: Source, layout: str, listing: Listing, specs: Sequence[PixelSpec] = (), keeper: Keeper = afresh
) -> Dataset:
    listing.notes += _remarks_on_files(source)
    _refuse_if_mostly_lost(listing, source)
    blobs = [sample.blob for sample in listing.samples]
    records, faults = scan(blobs, source.location, specs, source.cache, source.progress)
    if faults:
        readable = [place for place in range(len(records)) if place not in faults]
        listing.unreadable += [Skipped(listing.samples[place].name, reason) for place, reason in faults.items()]
        listing.samples, records = [listing.samples[place] for place in readable], records[readable]
        _refuse_if_mostly_lost(listing, source)
    return with_held_out_views(keeper(partial(assemble, source, layout, listing, records)), source, specs)


def _remarks_on_files(source: Source) -> Iterator[str]:
    if closed := sorted(filter(is_archive, source.files)):
        yield f"Archives that lie beside images are not opened: {some(closed, 3)}."
    if broken := sorted(
        name for name, blob in source.files.items() if blob.stamp == MISSING and name not in source.images
    ):
        yield f"Links that lead nowhere are left out: {some(broken, 3)}."
    if source.has_foreign_names and (garbled := sorted(name for name in source.files if "\\x" in name)):
        yield f"Names such as {garbled[0]} are not {source.settings.encoding}. {SET_ENCODING}"


def _refuse_if_mostly_lost(listing: Listing, source: Source) -> None:
    lost = len(listing.unreadable)
    total = lost + len(listing.samples)
    if lost > source.settings.max_unreadable * total:
        examples = some((f"{path} ({reason})" for path, reason in sorted(listing.unreadable)), 3)
        raise InputError(
            f"{lost:,} of {total:,} images in {source.location} ({lost / total:.1%}) are missing or unreadable, which "
            f"is more than {source.settings.max_unreadable * 100:g}%: {examples}. Mend them, or raise "
            "data.max_unreadable to go on without them."
        )
    if not listing.samples:
        examples = some((f"{path} ({reason})" for path, reason in sorted(listing.unlabelled + listing.unreadable)), 3)
        raise InputError(f"Found no labelled images in {source.location}. Left out: {examples or 'nothing'}.")
