"""Splits and labels that lie outside a list of images: in lists of their own, or in its name."""

import posixpath
import re
from contextlib import suppress
from dataclasses import replace

from trainer.data.formats.table import Table
from trainer.data.formats.text import read_text
from trainer.data.listing import Source
from trainer.data.naming.folder_names import are_numbered
from trainer.data.storage.files import stem, suffix
from trainer.data.tables.discovery import other_files
from trainer.data.tables.headings import are_flags
from trainer.errors import InputError
from trainer.text import some

_HEADINGS = {"is_training": re.compile(r"train.?test.?split", re.IGNORECASE), "label": re.compile(r"class.?labels")}


def join_by_id(table: Table, source: Source, notes: list[str]) -> Table:
    """As CUB-200 and NABirds have it: `id path` in one file, `id class` and `id is_training` in others."""
    if table.has_header or list(table.columns) != ["1", "2"]:
        return table
    if "partition" in stem(table.name).casefold() and set(table.columns["2"]) <= {"0", "1", "2"}:  # as in CelebA
        return replace(table, columns={"image": table.columns["1"], "partition": table.columns["2"]}, has_header=True)
    ids, added = table.columns["1"], {}
    for name in other_files(source):
        heading = next((heading for heading, form in _HEADINGS.items() if form.search(stem(name))), None)
        if heading and suffix(name) == "txt" and posixpath.dirname(name) == posixpath.dirname(table.name):
            with suppress(InputError, ValueError, KeyError):  # Then it is not such a list.
                lines = read_text(name, source.files[name], source.settings.encoding).strip().splitlines()
                values = dict(line.split() for line in lines)
                if name != table.name and (heading == "label" or are_flags(values.values())):
                    added[heading] = [values[key] for key in ids]
                    notes.append(f"{name} is read by the ids in {table.name}.")
    return replace(table, columns={"image": table.columns["2"], **added}, has_header=True) if added else table


def labelled_by_title(tables: list[Table], notes: list[str]) -> list[Table]:
    """Bare lists, a file or a sheet for each class, as one table."""
    titles = [
        table.name.rpartition("#")[2] if table.unit == "row" and "#" in table.name else stem(table.name)
        for table in tables
    ]
    if (
        not 1 < len(set(titles)) == len(tables)
        or are_numbered(titles)
        or any(len(t.columns) > 1 or t.embedded for t in tables)
    ):
        return tables
    images = [cell for table in tables for cells in table.columns.values() for cell in cells]
    labels = [title for title, table in zip(titles, tables, strict=True) for _ in table.lines]
    if 2 * len(set(images)) <= len(images):
        return tables
    notes.append(f"Each of the lists {some((table.name for table in tables), 3)} is taken as a class.")
    places = [table.where(row) for table in tables for row in range(len(table.lines))]
    return [Table(tables[0].name, {"image": images, "label": labels}, range(len(images)), names=places)]
