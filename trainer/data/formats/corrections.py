"""`data.corrections`: a table whose labels take the place of the data's own, in any layout."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from trainer.data.formats.table import Row, cell_text
from trainer.data.formats.text import all_rows, read_text, sample_rows
from trainer.data.formats.workbooks import read_sheets
from trainer.data.labels import loosely, name_classes
from trainer.data.listing import Correction, Listing, Skipped, Source
from trainer.data.storage.files import WORKBOOKS, suffix, whole_file
from trainer.errors import InputError, guess
from trainer.text import some

PATH, LABEL, GIVEN = "path", "label", "given"
"""Where the last two are equal, the row is no correction, and so never undoes a later change to the data."""
FEWEST_OF_A_NEW_CLASS = 3
"""With fewer images, an unknown label is taken for a slip."""


class _Line(NamedTuple):
    where: str
    path: str
    label: str
    given: str | None


def _is_header(cells: list[str]) -> bool:
    return {PATH, LABEL} <= {cell.casefold() for cell in cells}


def _sheets(file: Path, encoding: str) -> Collection[list[Row]]:
    if not os.path.isfile(file):  # noqa: PTH113 - unlike Path's, it does not raise without permission
        raise InputError(f"data.corrections={file} is no file. Give the table that `audit` wrote, or a copy of it.")
    blob = whole_file(str(file))
    if suffix(file.name) in WORKBOOKS:
        return read_sheets(file.name, blob).values()
    text = read_text(file.name, blob, encoding)
    return [all_rows(file.name, text, sample_rows(text, _is_header)[0])]


def _lines(file: Path, encoding: str) -> Iterator[_Line]:
    sheets = _sheets(file, encoding)
    tables = (rows[place:] for rows in sheets for place, row in enumerate(rows) if _is_header(row.cells))
    if not (table := next(tables, None)):
        raise InputError(f"data.corrections={file} needs a header with the columns {PATH} and {LABEL}.")
    headings = [cell.casefold() for cell in table[0].cells]
    for row in table[1:]:
        cells = dict.fromkeys(headings, "") | dict(zip(headings, row.cells, strict=False))
        yield _Line(f"{file.name}, row {row.line}", cells[PATH], cells[LABEL], cells.get(GIVEN))


def _finder(spellings: dict[str, set[str]], spell: Callable[[str], str]) -> Callable[[str], str | None]:
    """What a cell stands for, if that is one thing. Text that starts like a formula was written after an apostrophe."""

    def find(cell: str) -> str | None:
        meant = spellings.get(spell(cell)) or spellings.get(spell(cell.removeprefix("'")), set())
        return next(iter(meant)) if len(meant) == 1 else None

    return find


def _among(names: Collection[str], spell: Callable[[str], str]) -> Callable[[str], str | None]:
    spellings = defaultdict(set)
    for name in names:
        spellings[spell(name)].add(name)
    return _finder(spellings, spell)


def _wanted(file: Path, labels: dict[str, str], source: Source, notes: list[str]) -> dict[str, str]:
    """Each corrected image's class, which is empty if it is to be left out."""
    classes, lines = set(labels.values()), list(_lines(file, source.settings.encoding))
    image_of, respelt = _among(labels, cell_text), defaultdict(set)
    for line in lines:  # A spreadsheet makes a date of the class 1-2, and does so in every column.
        if line.given and (image := image_of(line.path)):
            respelt[line.given].add(labels[image])
    finders = _among(classes, cell_text), _among(classes, loosely), _finder(respelt, str)
    wanted, absent, new = dict[str, str](), list[str](), defaultdict(list)
    for line in (line for line in lines if line.label != line.given):
        if not (image := image_of(line.path)):
            absent.append(line.path or line.where)
            continue
        label = line.label and next(filter(None, (find(line.label) for find in finders)), line.label)
        if wanted.setdefault(image, label) != label:
            raise InputError(f"{line.where}: an earlier row gives {image} another label. Keep one of them.")
        if label and label not in classes:
            new[label].append(line.where)
    if absent and not any(image_of(line.path) for line in lines):
        raise InputError(
            f"No path in {file} is an image of {source.location}: it has {some(absent, 2)}, and the images are "
            f"{some(labels, 2)}. Give the data.path that was audited."
        )
    if absent:
        notes.append(f"{file.name} corrects images that are not in the data: {some(absent, 3)}.")
    for label, rows in new.items():
        if len(rows) < FEWEST_OF_A_NEW_CLASS:
            hint = f"Did you mean {near}?" if (near := guess(label, classes)) else f"It has {some(sorted(classes))}."
            raise InputError(
                f"{rows[0]}: the data has no class {label!r}. {hint} An empty label leaves the image out, and a new "
                f"class needs {FEWEST_OF_A_NEW_CLASS} images."
            )
    if new:
        notes.append(f"{file.name} adds classes: {some(new)}.")
    return wanted


def correct(listing: Listing, source: Source) -> None:
    """The labels become the classes' names. Splits and groups stay as the data has them."""
    if not (source.settings.corrections and listing.samples):
        return
    file, class_of = Path(source.settings.corrections).expanduser(), name_classes(listing, source, listing.notes)
    labels = {sample.name: class_of[sample.label] for sample in listing.samples}
    wanted = _wanted(file, labels, source, listing.notes)
    listing.corrections = [Correction(name, labels[name], label) for name, label in sorted(wanted.items())]
    named = (sample._replace(label=wanted.get(sample.name, class_of[sample.label])) for sample in listing.samples)
    listing.samples = [sample for sample in named if sample.label]
    listing.class_names = {sample.label: sample.label for sample in listing.samples}
    listing.unlabelled += [Skipped(name, f"{file.name} leaves it out") for name, label in wanted.items() if not label]
    changed = Counter(bool(label) for name, label in wanted.items() if label != labels[name])
    listing.notes.append(f"From {file.name}: {changed[True]:,} relabelled, {changed[False]:,} left out.")
