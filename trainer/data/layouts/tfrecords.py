"""TFRecord files with an encoded image and a label in each record. Their names may give their splits."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from trainer.data.formats.records import parse_example, read_records, starts_like_records, uncompressed
from trainer.data.formats.table import Table
from trainer.data.images.decode import starts_like_image
from trainer.data.listing import Listing, Skipped, Source, split_mentioned
from trainer.data.storage.files import Blob, clean_name, is_table, is_text
from trainer.data.storage.unpacked import Shelf, title_of
from trainer.data.tables.entries import read_entries, require_named_columns
from trainer.data.tables.headings import undecided
from trainer.data.tables.label_column import Certainty
from trainer.data.tables.samples import add_samples
from trainer.errors import InputError, as_disk_full
from trainer.text import some

_USUAL_NAME = re.compile(r"\.(tfrec|tfrecords?|records?)(-\d+(-of-\d+)?)?(\.gz)?$|-\d+-of-\d+(\.gz)?$", re.IGNORECASE)
_LONGEST_TEXT = 256
_SEVERAL = "<several values>"
_INDEX_FORMAT = 2

_Index = list[tuple[dict[str, str], dict[str, tuple[int, int]]] | None]
"""For each sound record: its short values as text, and the offset and length of its images and long values."""


def evidence(source: Source) -> str | None:
    files = _record_files(source)
    return f"the TFRecord files {some(files, 3)}" if files else None


def read(source: Source) -> Listing:
    files = _record_files(source)
    if not files:
        raise InputError(f"{source.location} holds no TFRecord files. Point data.path at them.")
    listing = Listing()
    file_splits = _splits(files, listing)
    records, shelf = [], Shelf(source.cache, source.location)
    for done, name in enumerate(files, 1):
        blob, index = _index(name, source, shelf)
        source.progress("Reading records", done, len(files))
        if not index:
            listing.notes.append(f"{name} holds no records.")
        for number, entry in enumerate(index, 1):
            if entry is None:
                listing.unreadable.append(Skipped(f"{name}#{number}", "the record is damaged, or no tf.train.Example"))
            else:
                records.append((f"{name}#{number}", blob, file_splits[name], *entry))
    if not records:
        return listing

    short_keys = sorted({key for *_, values, _ in records for key in values})
    long_keys = sorted({key for *_, places in records for key in places})
    columns = {key: [values.get(key, "") for *_, values, _ in records] for key in sorted({*short_keys, *long_keys})}
    embedded = {key: [blob.part(*at[key]) if key in at else None for _, blob, *_, at in records] for key in long_keys}
    where = f"the records of {some(files, 2)}"
    if not embedded:
        raise undecided("image_column", [], columns, where)
    table = Table(where, columns, range(1, len(records) + 1), embedded=embedded, names=[name for name, *_ in records])
    require_named_columns([table], source.settings)
    reading = read_entries(table, None, source, set())
    if reading.labels.certainty < Certainty.NAMED or not reading.labels.cells:
        is_named = reading.labels.certainty == Certainty.NAMED or source.settings.label_column
        raise (is_named and reading.labels.doubt) or undecided("label_column", [], columns, where)
    key = reading.labels.headings[0]
    if several := next((entry for entry in reading.entries if entry.label == _SEVERAL), None):
        raise InputError(
            f"{several.name} has several values under {key}, and an image has one label here. Name a single label "
            "with data.label_column."
        )
    entries = [entry._replace(split=entry.split or records[entry.row][2]) for entry in reading.entries]
    listing.notes += [*reading.notes, *filter(None, [reading.labels.note])]
    add_samples(listing, entries, key, source)
    return listing


def _record_files(source: Source) -> list[str]:
    names = [source.chosen] if source.chosen else sorted(source.files.keys() - source.images.keys())
    # TensorBoard's event files have the same framing.
    others = [name for name in names if not is_text(name) and not is_table(name) and "tfevents" not in name]
    return [name for name in others if _USUAL_NAME.search(name) or starts_like_records(source.files[name])]


def _splits(files: list[str], listing: Listing) -> dict[str, str | None]:
    shared = os.path.commonprefix(files).rfind("/") + 1  # noqa: RUF071 - the names are not paths of this machine
    splits = {name: split_mentioned(name[shared:]) for name in files}
    if len(set(splits.values())) == 1:
        return dict.fromkeys(files)
    if unnamed := [name for name in files if splits[name] is None]:
        listing.notes.append(f"No split is named in {some(unnamed, 3)}; those records count as training data.")
    return splits


def _index(name: str, source: Source, shelf: Shelf) -> tuple[Blob, _Index]:
    """The file is read through once; after that, each image is read straight from its place in it."""

    def make() -> bytes:
        with _reading(name):
            entries = [record and _entry(offset, record) for offset, record in read_records(blob, name)]
        return json.dumps(entries).encode()

    with _reading(name):
        blob = uncompressed(source.files[name], title_of(name, source.location), shelf, source.progress)
    index = source.cache.fetch_bytes(
        source.cache.path("records", (blob.key, _INDEX_FORMAT)), make, source.progress, "read the records"
    )
    return blob, [entry or None for entry in json.loads(index)]


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise as_disk_full(error) or InputError(f"Cannot read {name}: {error}.") from error


def _entry(offset: int, record: bytes) -> tuple[dict[str, str], dict[str, tuple[int, int]]] | None:
    example = parse_example(record)
    if not example:
        return None
    values, places = {}, {}
    for key, held in example.items():
        if len(held) != 1:
            values[key] = _SEVERAL if held else ""
        elif isinstance(held[0], bytes) and (len(held[0]) > _LONGEST_TEXT or _is_encoded(held[0])):
            places[key] = (offset + record.index(held[0]), len(held[0]))
        else:
            values[key] = _text(held[0])
    return values, places


def _is_encoded(value: bytes) -> bool:
    """Text such as BMW starts like a bitmap, but has no zero byte."""
    return b"\0" in value and starts_like_image(value[:32])


def _text(value: Any) -> str:
    return clean_name(value.decode(errors="backslashreplace").strip()) if isinstance(value, bytes) else str(value)
