"""What each row of a table says about an image."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from trainer.data.formats.exports import ANNOTATION, GROUND_TRUTH
from trainer.data.formats.table import Table
from trainer.data.images.decode import UnreadableImage
from trainer.data.listing import SPLITS, Skipped, Source, argument, split_mentioned, split_named, table_split
from trainer.data.naming.extras import extras
from trainer.data.settings import DataSettings
from trainer.data.storage.files import Blob, content_digest, has_image_suffix, stem
from trainer.data.tables.group_column import group_column, subjects
from trainer.data.tables.headings import YES, absent, lookup
from trainer.data.tables.image_column import image_column
from trainer.data.tables.image_finder import ImageFinder, finder_for
from trainer.data.tables.label_column import Labels, label_columns
from trainer.data.tables.split_column import split_columns
from trainer.errors import InputError
from trainer.text import some

_CONTROL = re.compile(r"[\x00-\x1f]")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE)!)")


class Entry(NamedTuple):
    name: str
    blob: Blob | None
    """None if there is no such image."""
    label: str
    split: str | None
    group: str | None
    subjects: tuple[tuple[str, str], ...]
    origin: str
    table: Table
    row: int

    @property
    def where(self) -> str:
        return self.table.where(self.row)


@dataclass(eq=False)
class Reading:
    table: Table
    split: str | None
    """The one that its name gives it."""
    labels: Labels
    entries: list[Entry]
    notes: list[str]
    disputed: list[Skipped]

    def drop_labels(self) -> None:
        self.entries = [entry._replace(label="") for entry in self.entries]
        self.labels = Labels([])


def require_named_columns(tables: Sequence[Table], settings: DataSettings) -> None:
    """One of the tables is enough, since a list of test images need not have the columns of the labels' table."""
    for setting in ("split_column", "group_column"):
        wanted = getattr(settings, setting)
        if wanted and wanted.lower() != "none" and not any(lookup(wanted, table.columns) for table in tables):
            raise absent(setting, wanted, tables[0].columns, tables[0].name)


def read_entries(table: Table, own_split: str | None, source: Source, classes: set[str]) -> Reading:
    """`classes` are those that folders give, if they may be classes."""
    settings, finder, notes = source.settings, finder_for(source, table.name), list[str]()
    images = image_column(table, finder, settings)
    table = _without_remarks(table, images, finder, notes)
    splits, group = split_columns(table, settings, notes), group_column(table, settings)
    taken = {images, group, *splits.headings}
    labels = label_columns(table, taken, settings, classes)
    blank, embedded = [""] * len(table.lines), table.embedded.get(images)
    cells = (
        table.columns[images],
        labels.cells or blank,
        splits.of_row,
        table.columns.get(group or "", blank),
        subjects(table, taken | {*labels.headings}, settings, notes),
    )
    files = (cells for heading, cells in table.columns.items() if cells and has_image_suffix(cells[0]))
    origins = next(files, blank) if embedded else blank
    entries = []

    @cache
    def homes() -> set[str]:
        """The folders of the images that the table names beyond doubt."""
        found = (finder.find(cell) for cell in table.columns[images])
        return {names[0].rpartition("/")[0] for names in found if len(names) == 1}

    for row, (image, label, split, group_cell, subject) in enumerate(zip(*cells, strict=True)):
        if control := _CONTROL.search(label if embedded else image + label):
            raise InputError(
                f"{table.where(row)}: a cell holds {control[0]!r}. An image has one label here. Remove it, and check "
                "the quotation marks."
            )
        label, split = "" if _SPREADSHEET_ERROR.fullmatch(label) else label, split or own_split
        if embedded:
            name = table.names[row] if table.names else f"{table.name}#{table.lines[row]}"
            blob, origin = embedded[row], origins[row]
        else:
            names = finder.find(image)
            if len(names) > 1:
                names = _narrowed(names, image, label, split, table, row, source, homes)
            name, blob, origin = (names[0], finder.blob(names[0]), "") if names else (image, None, "")
        entries.append(
            Entry(name or table.where(row), blob, label, split, group_cell or None, subject, origin, table, row)
        )
    reading = Reading(table, own_split, labels, entries, notes, [])
    if ANNOTATION in table.columns and labels.cells:
        _settle_annotations(reading)
    return reading


def _without_remarks(table: Table, images: str, finder: ImageFinder, notes: list[str]) -> Table:
    """A row of units below the header, or of totals at the end, would spoil the look of every column."""
    cells = table.columns[images]
    if table.embedded or len(cells) < 3:
        return table

    def is_remark(cell: str) -> bool:
        return not re.search(r"[0-9./\\]", cell) and not finder.names_image(cell)

    kept = slice(int(is_remark(cells[0])), len(cells) - is_remark(cells[-1]))
    if len(lines := table.lines[kept]) == len(cells):
        return table
    notes += [f"{table.where(row)} names no image and is left out." for row in (0, -1) if is_remark(cells[row])]
    return replace(table, columns={heading: column[kept] for heading, column in table.columns.items()}, lines=lines)


def _narrowed(
    names: list[str],
    cell: str,
    label: str,
    split: str | None,
    table: Table,
    row: int,
    source: Source,
    homes: Callable[[], set[str]],
) -> list[str]:
    """The one of several images that a cell means."""
    if split := split or table_split(posixpath.basename(table.name)):
        names = [name for name in names if split in map(split_named, name.split("/")[:-1])] or names
    names = [name for name in names if label in name.split("/")[:-1]] or names
    if len(names) > 1:
        names = [name for name in names if name not in extras(source)] or names
    if len(names) > 1 and split:
        names = [name for name in names if split_mentioned(name.rpartition("/")[0]) == split] or names
    if len(names) > 1:  # `Labels of site 1.csv` beside `site 1` and `site 2`
        title = _words(stem(table.name))
        names = [name for name in names if _words(posixpath.basename(posixpath.dirname(name))) in title] or names
    if len(names) > 1 and len(homes()) == 1:
        names = [name for name in names if posixpath.dirname(name) in homes()] or names
    if len(names) > 1 and _are_identical([finder_for(source, table.name).blob(name) for name in names]):
        return [min(names)]
    if len(names) > 1:
        # Competitions count their unlabelled test images from 1 too.
        likeliest = min(names, key=lambda name: (split_mentioned(posixpath.dirname(name)) in SPLITS[1:], name))
        folder = ImageFinder.relative(posixpath.dirname(likeliest), table.name)
        raise InputError(
            f"{table.where(row)}: {cell} could be {some(sorted(names), 3)}. Write the whole path in the table, or "
            f"name the right folder, as {argument('images', folder)} does."
        )
    return names


def _are_identical(blobs: list[Blob]) -> bool:
    if len({blob.length for blob in blobs}) > 1 or not blobs[0].length:
        return False
    try:
        return len({content_digest(blob.read_image()) for blob in blobs}) == 1
    except UnreadableImage:
        return False


def _words(name: str) -> str:
    return f" {' '.join(re.findall(r'[^\W_]+', name.casefold()))} "


def _settle_annotations(reading: Reading) -> None:
    """One row for each image: that marked as the ground truth, or else the majority's."""
    opinions = defaultdict(list)
    for entry in reading.entries:
        opinions[entry.name].append(entry)
    truth = reading.table.columns.get(GROUND_TRUTH)
    reading.entries, outvoted = [], []
    for name, entries in opinions.items():
        given = [entry for entry in entries if entry.label] or entries
        given = [entry for entry in given if truth and truth[entry.row].casefold() in YES] or given
        votes = Counter(entry.label for entry in given).most_common()
        if 2 * votes[0][1] <= len(given):
            labels = some(label for label, _ in votes)
            reading.disputed.append(Skipped(name, f"its annotations disagree: {labels} ({given[0].where})"))
            continue
        outvoted += [name] * (len(votes) > 1)
        reading.entries.append(next(entry for entry in given if entry.label == votes[0][0]))
    if outvoted:
        reading.notes.append(f"Annotations disagree on {some(outvoted, 3)}. The majority's label is taken.")
