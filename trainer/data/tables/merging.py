"""Several tables as one: shards, a table for each split, and lists of splits beside a table of labels."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from trainer.data.listing import SPLIT_WORD, TRAIN, Source, argument, table_split
from trainer.data.tables.entries import Entry, Reading
from trainer.data.tables.headings import are_numbers, tell_the_same
from trainer.data.tables.label_column import Certainty
from trainer.errors import InputError
from trainer.text import natural_order, some


class _Clash(Exception):
    """Why two tables are not parts of one whole."""


def merge(readings: Sequence[Reading], source: Source, notes: list[str]) -> list[Entry]:
    if len(readings) == 1:
        return readings[0].entries
    _drop_weaker_labels(readings)
    by_split = defaultdict(list)
    for reading in readings:
        by_split[reading.split].append(reading)
    try:
        parts = {split: _united(same, split, source) for split, same in by_split.items()}
        general = parts.pop(None, [])
        _refuse_several_divisions(parts, by_split)
        listed = [entry for entries in parts.values() for entry in entries]
        listed = _completed(_completed(listed, general), [entry for entry in listed if entry.label], is_strict=False)
    except _Clash as clash:
        names = [reading.table.name for reading in readings]
        raise InputError(
            f"{source.location} holds the tables {some(names, 10)}, and {clash}. Choose one, or one for each split, "
            f"as {argument('table', _suggestion(names))} does."
        ) from None
    names_listed = {entry.name for entry in listed}
    others = [entry for entry in general if entry.name not in names_listed]
    if TRAIN in parts and (unplaced := [entry.name for entry in others if not entry.split]):
        notes.append(f"In no split's table, and so not used: {some(unplaced, 2)}.")
        others = [entry for entry in others if entry.split]
    return listed + others


def _refuse_several_divisions(parts: dict[str | None, list[Entry]], readings: dict[str | None, list[Reading]]) -> None:
    """Shards and folds are both numbered, but shards do not put most images into two splits."""
    trained = {entry.name for entry in parts.get(TRAIN, ())}
    for split, entries in parts.items():
        again = sum(entry.name in trained for entry in entries)
        if split != TRAIN and len(readings[split]) > 1 < len(readings.get(TRAIN, ())) and 2 * again > len(trained):
            raise _Clash("they divide the same images in several ways")


def _drop_weaker_labels(readings: Sequence[Reading]) -> None:
    """Beside a table with a column of labels, another's only column is rather a fact such as the age."""
    best = max((reading.labels.certainty for reading in readings if reading.labels.cells), default=Certainty.NONE)
    known = {cell for reading in readings if reading.labels.certainty == best for cell in reading.labels.cells}
    for reading in readings:
        cells = set(reading.labels.cells)
        is_alike = (
            cells and 2 * len(cells & known) > len(cells) and not (are_numbers(cells) and reading.table.has_header)
        )
        if reading.labels.certainty < best and not is_alike:
            reading.drop_labels()


def _united(readings: list[Reading], split: str | None, source: Source) -> list[Entry]:
    """Tables of one split either continue each other, or tell of the same images."""
    first, *others = sorted(readings, key=lambda reading: (not reading.labels.cells, -len(reading.entries)))
    entries, names = list(first.entries), {entry.name for entry in first.entries}
    repeating = []
    for reading in others:
        own, pair = {entry.name for entry in reading.entries}, f"{first.table.name} and {reading.table.name}"
        if names.isdisjoint(own):
            if not (source.settings.table or not reading.labels.cells or _continues(first, reading)):
                raise _Clash(f"{pair} label different images")
            entries += reading.entries
            names |= own
        elif own <= names and (not split or own == names or not reading.labels.cells or not _continues(first, reading)):
            repeating.append(reading)
        else:
            raise _Clash(f"{pair} list partly the same images")
    return _completed(entries, [entry for reading in repeating for entry in reading.entries])


def _continues(first: Reading, other: Reading) -> bool:
    """Names that differ only in numbers, or tables that each lie among their own images."""

    def family(reading: Reading) -> str:
        name = re.sub(r"-of-[0-9]+(-[0-9a-f]+)?|[0-9]+", "", reading.table.name)
        return name if reading.table.embedded else posixpath.basename(name)

    def is_local(reading: Reading) -> bool:
        folder = posixpath.dirname(reading.table.name)
        return bool(folder) and all(entry.name.startswith(f"{folder}/") for entry in reading.entries if entry.blob)

    if family(first) == family(other):
        return True
    are_apart = posixpath.dirname(first.table.name) != posixpath.dirname(other.table.name)
    return are_apart and not first.table.embedded and is_local(first) and is_local(other)


def _completed(entries: list[Entry], others: Iterable[Entry], is_strict: bool = True) -> list[Entry]:
    """With what other tables add about the same images."""
    known = defaultdict(list)
    for other in others:
        known[other.name].append(other)
    if not known:
        return entries
    pairs = [(entry, other) for entry in entries for other in known.get(entry.name, ())] if is_strict else []
    names = _names_for_ids([(entry, other) for entry, other in pairs if entry.label and other.label])
    for entry, other in pairs:
        if entry.split and other.split and entry.split != other.split:
            raise _Clash(f"{entry.where} puts {entry.name} in {entry.split}, but {other.where} in {other.split}")
    completed = []
    for entry in entries:
        entry = entry._replace(label=names[entry.label]) if entry.label in names else entry
        for other in known.get(entry.name, ()):
            if not entry.label and other.label:
                entry = entry._replace(label=other.label, table=other.table, row=other.row)
            if other is not entry and (other.split or other.group or other.subjects):
                subjects = tuple(dict.fromkeys(entry.subjects + other.subjects))
                entry = entry._replace(
                    split=entry.split or other.split, group=entry.group or other.group, subjects=subjects
                )
        completed.append(entry)
    return completed


def _names_for_ids(pairs: list[tuple[Entry, Entry]]) -> dict[str, str]:
    """Two tables must agree on an image's label, though one may number what the other names."""
    own, others = [entry.label for entry, _ in pairs], [other.label for _, other in pairs]
    if are_numbers(own) != are_numbers(others) and tell_the_same(own, others):
        return dict(zip(own, others, strict=True)) if are_numbers(own) else {}
    for entry, other in pairs:
        if entry.label != other.label:
            raise _Clash(f"{entry.where} labels {entry.name} as {entry.label}, but {other.where} as {other.label}")
    return {}


def _suggestion(names: list[str]) -> str:
    """A pattern that finds one table for each split, or else the first table."""
    names = sorted(names, key=natural_order)
    for name in names:
        for pattern in (SPLIT_WORD.sub("*", name), f"{posixpath.dirname(name)}/*"):
            matches = [other for other in names if fnmatchcase(other, pattern)]
            whole = {re.sub(r"[0-9]+-of-[^.]+", "", other) for other in matches}
            splits = {table_split(other) for other in whole}
            if "#" not in pattern and len(splits - {None}) == len(whole) > 1 and len(matches) < len(names):
                return pattern
    return names[0]
