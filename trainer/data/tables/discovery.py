"""Find the files that list the images, and read each as a table."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from trainer.data.formats.exports import read_cvat
from trainer.data.formats.json_tables import read_json
from trainer.data.formats.parquet import read_parquet
from trainer.data.formats.sidecars import read_sidecars
from trainer.data.formats.table import SAMPLE_ROWS, NotATable, Row, Table, Unreadable, require_table_size
from trainer.data.formats.text import decode, read_text, text_rows
from trainer.data.formats.workbooks import read_sheets
from trainer.data.listing import Source, argument, remembered, table_split
from trainer.data.storage.files import ARROW, JSON, SEPARATED, WORKBOOKS, has_image_suffix, is_table, stem, suffix
from trainer.data.storage.unpacked import Shelf
from trainer.data.tables.header import from_rows
from trainer.data.tables.headings import IMAGE_HEADINGS, KNOWN_HEADINGS, are_numbers, plain
from trainer.data.tables.image_finder import finder_for, loose_stem
from trainer.data.tables.reshaping import reshaped
from trainer.errors import InputError
from trainer.text import some

_PROSE = re.compile(r"readme|licen[cs]e|copying|citation|changelog|requirements", re.IGNORECASE)
_ABOUT_LABELS = re.compile(r"label|annot|class|truth|target|split|setid|metadata|_list", re.IGNORECASE)
_UNREAD_SUFFIXES = frozenset({"mat", "npy", "npz", "pkl", "pickle", "h5", "db", "sqlite", "numbers"})
_HEAD_BYTES = 2**16
_CODE_SUFFIXES = frozenset({"py", "ipynb", "md", "html", "log", "sh", "m", "r", "js"})
_SIDECAR_SUFFIXES = ("cls", "json", "txt", "xml")
_FEWEST_SIDECARS = 5
_MOST_UNUSUAL = 50


@dataclass
class Found:
    tables: list[Table] = field(default_factory=list)
    faults: dict[str, InputError] = field(default_factory=dict)
    """Of files that list the images, or are meant to, and cannot be read."""
    doubts: dict[str, InputError] = field(default_factory=dict)
    """Files that could be tables, and why they are none of these images."""
    strays: list[str] = field(default_factory=list)
    """Those of them that name other images."""
    notes: list[str] = field(default_factory=list)


@remembered
def find_tables(source: Source) -> Found:
    found, wanted = Found(), source.settings.table
    if source.chosen or wanted:
        names, sheet = ([source.chosen], wanted) if source.chosen else _matching(wanted or "", source)
        for name in names:
            found.tables += _on_sheet(read_tables(name, source), name, sheet)
        if not source.chosen and (others := [name for name in likely_tables(source) if name not in names]):
            found.notes.append(f"data.table leaves out {some(others, 3)}.")
        return found
    for name in likely_tables(source):
        if "submission" in name.lower():
            found.notes.append(f"{name} is taken for a sample of a submission, and is not used.")
            continue
        try:
            found.tables += [table for table in read_tables(name, source) if _lists_images(table, source, found)]
        except NotATable as error:
            found.doubts[name] = error
            if isinstance(error, Unreadable):
                found.notes.append(f"{error} It is not used.")
            elif any(map(has_image_suffix, _first_words(name, source))):
                found.strays.append(name)
        except InputError as error:
            found.faults[name] = error
    if not found.tables:
        found.tables += _sidecar_tables(source)
    if found.strays:
        found.notes.append(f"Not used, since they are no lists of these images: {some(found.strays, 3)}.")
    found.notes += _remarks_on_unread_files(source, found)
    return found


def is_about_labels(name: str) -> bool:
    return bool(_ABOUT_LABELS.search(posixpath.basename(name)) or table_split(posixpath.basename(name)))


@remembered
def other_files(source: Source) -> list[str]:
    """Those that have the form of a table, except prose, the class names, and files that go with one image each."""
    names_file = posixpath.basename(source.settings.class_names or "")
    names = sorted(name for name in source.files.keys() - source.images.keys() if is_table(name))
    return [
        name
        for name in names
        if posixpath.basename(name) != names_file and not _PROSE.search(stem(name)) and name not in _sidecars(source)
    ]


@remembered
def likely_tables(source: Source) -> list[str]:
    """By a glance at their start, since this is asked of all data."""
    always = SEPARATED | WORKBOOKS | ARROW | {"jsonl"}
    usual = [name for name in other_files(source) if suffix(name) in always or _mentions_images(name, source)]
    return usual + [name for name in _unusual_lists(source) if not suffix(name)]


def read_tables(name: str, source: Source) -> list[Table]:
    """The tables in a file that name or hold images."""
    blob, settings, kind, finder = source.files[name], source.settings, suffix(name), finder_for(source, name)
    if kind in ARROW:
        tables = [read_parquet(name, source, _shelf(source))]
    elif kind in JSON:
        tables = [read_json(name, read_text(name, blob, settings.encoding), finder.names_image)]
    elif kind == "xml":
        require_table_size(name, blob.length)
        tables = [read_cvat(name, blob)]
    else:
        sheets, is_spaced = sheets_of(name, source), False
        if kind not in WORKBOOKS:
            rows, is_spaced = text_rows(name, read_text(name, blob, settings.encoding), finder.names_image)
            sheets = {name: rows}
        unit = "row" if kind in WORKBOOKS else "line"
        tables = [
            from_rows(title, reshaped(rows, finder), finder.names_image, settings, unit, is_spaced)
            for title, rows in sheets.items()
        ]
        if tables := [table for table in tables if table.lines]:
            return tables
        raise _no_images(name, [row.cells for rows in sheets.values() for row in rows[:2]], source)
    columns = tables[0].columns
    if tables[0].embedded or any(finder.names_image(cell) for cells in columns.values() for cell in _sample(cells)):
        return tables
    raise _no_images(name, [list(columns), [cells[0] for cells in columns.values()]] if columns else [], source)


@remembered
def _workbooks(source: Source) -> dict[str, dict[str, list[Row]]]:
    return {}


def sheets_of(name: str, source: Source) -> dict[str, list[Row]]:
    if suffix(name) in WORKBOOKS and name not in _workbooks(source):
        _workbooks(source)[name] = read_sheets(name, source.files[name])
    return _workbooks(source).get(name, {})


@remembered
def _shelf(source: Source) -> Shelf:
    return Shelf(source.cache, source.location)


def _sample(cells: list[str]) -> list[str]:
    return cells[:: len(cells) // SAMPLE_ROWS + 1]


def _no_images(name: str, start: list[list[str]], source: Source) -> NotATable:
    if not start:
        return NotATable(f"{name} is empty.")
    images, shown = finder_for(source, name).images, " / ".join(", ".join(cells)[:80] for cells in start[:2])
    seen = f"The images are {some(sorted(images), 2)}" if images else "No images lie beside it"
    if {"path", "given", "suggested"} <= {*start[0]}:
        return NotATable(f"{name} is a table of `audit`. Give it as data.corrections, and the images as data.path.")
    heading = next((cell for cell in start[0] if plain(cell) in IMAGE_HEADINGS | {"id"}), None)
    by_number = ""
    if heading and finder_for(source, name).are_counted and any(cell.isdigit() for cell in start[-1]):
        by_number = f" If the rows give the number in each name, set {argument('image_column', heading)}."
    return NotATable(
        f"No row of {name} names an image that exists. It starts with {shown!r}. {seen}. Correct the names, or set "
        f"data.images to the images' folder.{by_number}"
    )


def _matching(wanted: str, source: Source) -> tuple[list[str], str | None]:
    """The files that `data.table` names, and the sheet."""
    for pattern, sheet in ((wanted, None), wanted.rpartition("#")[::2]):
        pattern = pattern.removeprefix("./")
        named = [pattern] if pattern in source.files else [n for n in source.files if f"/{n}".endswith(f"/{pattern}")]
        named = named or [name for name in other_files(source) if fnmatchcase(f"/{name}", f"*/{pattern}")]
        if named:
            return sorted(named), sheet
    raise InputError(f"data.table={wanted} is not one of the tables in {source.location}: {some(other_files(source))}.")


def _on_sheet(tables: list[Table], name: str, sheet: str | None) -> list[Table]:
    if not sheet or len(tables) == 1:
        return tables
    if chosen := [table for table in tables if table.name in (sheet, f"{name}#{sheet}")]:
        return chosen
    raise InputError(f"data.table names none of {some(table.name for table in tables)}.")


@remembered
def _stems(source: Source) -> set[str]:
    return set(map(loose_stem, source.images))


@remembered
def _sidecars(source: Source) -> set[str]:
    names = [name for name in source.files.keys() - source.images.keys() if suffix(name) in _SIDECAR_SUFFIXES]
    if len(names) < _FEWEST_SIDECARS:
        return set()
    stems = set(map(stem, source.images))
    paired = [
        name for name in names if stem(name) in stems or (has_image_suffix(stem(name)) and stem(stem(name)) in stems)
    ]
    counts = Counter(map(suffix, paired))
    return {name for name in paired if counts[suffix(name)] >= _FEWEST_SIDECARS}


def _sidecar_tables(source: Source) -> list[Table]:
    if not _sidecars(source) or source.as_first_release:
        return []
    images = {name.rpartition(".")[0]: name for name in source.images} | {name: name for name in source.images}
    for kind in _SIDECAR_SUFFIXES:
        own = {n: image for n in _sidecars(source) if suffix(n) == kind and (image := images.get(n.rpartition(".")[0]))}
        with suppress(InputError):  # Then they are no text.
            if own and (table := read_sidecars(own, source)):
                return [table]
    return []


@remembered
def _unusual_lists(source: Source) -> list[str]:
    """Files of no table's extension that name images, such as `train` or `labels.yaml`."""
    others = (name for name in source.files.keys() - source.images.keys() if not is_table(name))
    likely = sorted(name for name in others if is_about_labels(name) and not _PROSE.search(stem(name)))
    return [
        name
        for name in likely[:_MOST_UNUSUAL]
        if suffix(name) not in _CODE_SUFFIXES
        and sum(has_image_suffix(word.rstrip(":")) for word in _first_words(name, source)) > 2
    ]


def _first_words(name: str, source: Source) -> set[str]:
    if suffix(name) in WORKBOOKS | ARROW:
        return set()
    try:
        head = decode(source.files[name].read(_HEAD_BYTES), source.settings.encoding, "replace")
    except OSError:
        return set()
    cells = {cell.strip() for cell in re.split(r"""[,;|"'<>\t\r\n]""", head)}
    return (cells | {word for cell in cells for word in cell.split()}) - {""}


def _mentions_images(name: str, source: Source) -> bool:
    words = _first_words(name, source)
    if any(map(has_image_suffix, words)) or (suffix(name) in JSON and words & {"annotations", "categories"}):
        return True
    if is_about_labels(name):
        return not words or any(loose_stem(word) in _stems(source) for word in words)
    return any(loose_stem(word) in _stems(source) for word in words if not word.isdigit())


def _lists_images(table: Table, source: Source, found: Found) -> bool:
    """Some numbers in a log, or words in prose, happen to be the names of images."""
    if table.embedded:
        return True
    finder, rows = finder_for(source, table.name), len(_sample(next(iter(table.columns.values()))))
    hits = [[cell for cell in _sample(cells) if finder.names_image(cell)] for cells in table.columns.values()]
    is_headed = table.has_header and any(plain(heading) in KNOWN_HEADINGS for heading in table.columns)
    is_meant = suffix(table.name) in SEPARATED
    if any(
        not are_numbers(cells) and (is_meant or is_headed or 2 * len(cells) > rows > 1 or _is_a_name(table))
        for cells in hits
    ):
        return True
    # A table of ids and class names has fewer rows than there are images, and nothing in it repeats.
    is_key = all(len(set(cells)) == len(cells) for cells in table.columns.values()) and len(table.columns) > 1
    if (is_headed or is_about_labels(table.name)) and not (is_key and 2 * len(table.lines) <= len(finder.images)):
        return is_meant or any(2 * len(cells) > rows for cells in hits)
    if any(map(has_image_suffix, (cell for cells in hits for cell in cells))):
        found.notes.append(f"{table.name} mentions images, but is no list of them, and is not used.")
    return False


def _is_a_name(table: Table) -> bool:
    return len(table.lines) == 1 and is_about_labels(table.name)


def _remarks_on_unread_files(source: Source, found: Found) -> Iterator[str]:
    if sidecars := _sidecars(source).difference(*(table.names for table in found.tables)):
        yield f"Files that go with one image each are not read: {some(sorted(sidecars), 2)}."
    others = source.files.keys() - source.images.keys()
    unread = [name for name in others if suffix(name) in _UNREAD_SUFFIXES and is_about_labels(name)]
    unread += [name for name in others if suffix(name) in ("gz", "bz2", "xz", "zst") and is_table(stem(name))]
    if unread := sorted({*unread, *filter(suffix, _unusual_lists(source))}):
        yield f"Labels or splits in {some(unread, 3)} are not read. Save them as CSV to use them."
