"""Which columns give the label, and how sure that is."""

import json
import re
from collections.abc import Collection
from enum import IntEnum
from typing import NamedTuple

from trainer.data.formats.exports import ANNOTATION, GROUND_TRUTH
from trainer.data.formats.table import Columns, Table
from trainer.data.listing import argument
from trainer.data.settings import DataSettings
from trainer.data.storage.files import has_image_suffix
from trainer.data.tables import headings as heads
from trainer.data.tables.group_column import plainly_names_subject
from trainer.data.tables.headings import YES, are_flags, are_numbers, lookup, plain, tell_the_same, whole_numbers
from trainer.errors import InputError
from trainer.text import some

ONE_HOT = "one-hot"
"""As `data.label_column`, all columns of marks."""
_BOOKKEEPING = frozenset({
    "id", "annotationid", "annotator", "createdat", "updatedat", "leadtime", "agreement", "width", "height",
    "url", "license", "licence", "md5", "sha1", "sha256", "checksum", "indexlevel0",
})  # fmt: skip
_LIKELY_HEADINGS = frozenset({"dx", "finding", "findings", "findinglabels", "emotion", "expression", "condition"})
_CORRECTED = re.compile(
    r"(correct(ed)?|new|true|final|fixed|revised)(label|class)|(label|class)(corrected|new|final|fixed)"
)
_NUMBERED_LABEL = re.compile(r"(label|class|category|tag)[0-9]")


class Certainty(IntEnum):
    NONE = 0
    GUESSED = 1
    """The first of several columns without headings."""
    ONLY = 2
    """No other column is left."""
    NAMED = 3


class Labels(NamedTuple):
    cells: list[str]
    """Empty if the table gives none."""
    certainty: Certainty = Certainty.NONE
    headings: tuple[str, ...] = ()
    note: str | None = None
    doubt: InputError | None = None
    """What to say if nothing else labels these images."""


def label_columns(table: Table, taken: Collection[str | None], settings: DataSettings, classes: set[str]) -> Labels:
    """`classes` are those that folders give, if they may be classes."""
    free = {h: cells for h, cells in table.columns.items() if h not in taken and h not in table.embedded and any(cells)}
    if ANNOTATION in table.columns:
        free.pop(GROUND_TRUTH, None)
    rest = {heading: cells for heading, cells in free.items() if plain(heading) not in _BOOKKEEPING}
    marks = {heading: cells for heading, cells in rest.items() if are_flags(cells)}
    if settings.label_column:
        return _chosen(table, settings.label_column, marks)
    if odd := _odd_mark(table, rest, marks):
        return Labels([], Certainty.GUESSED, doubt=odd)
    labels = _usual(table, rest, marks, settings)
    if labels:
        return labels
    others = {heading: cells for heading, cells in rest.items() if not plainly_names_subject(heading)}
    rest = others if others or classes or was_meant_for_labels(table) else rest
    for heading, cells in rest.items():
        if 2 * sum(cell in classes for cell in cells) > len(cells) and not are_numbers(cells):
            return Labels(cells, Certainty.NAMED, (heading,))
    if table.is_spaced and not table.has_header:  # In `patient path label ...`, the label follows the path.
        first = next((int(heading) for heading, cells in table.columns.items() if has_image_suffix(cells[0])), 0)
        after = {heading: cells for heading, cells in rest.items() if int(heading) > first}
        rest = after if any(repeat(cells) and not are_numbers(cells) for cells in after.values()) else rest
    return _unusual(table, rest, marks)


def was_meant_for_labels(table: Table) -> bool:
    return ANNOTATION in table.columns or not heads.LABEL_HEADINGS.isdisjoint(map(plain, table.columns))


def repeat(cells: list[str]) -> bool:
    """Whether cells could be classes, unlike ids, addresses and constants."""
    return 1 < len(set(cells) - {""}) <= max(2, len(cells) // 2)


def _chosen(table: Table, wanted: str, marks: Columns) -> Labels:
    parts = [lookup(wanted, table.columns)]
    if parts == [None]:
        parts = list(marks) if wanted == ONE_HOT else [lookup(part, table.columns) for part in wanted.split("+")]
    if not parts or None in parts:
        return Labels([], doubt=heads.absent("label_column", wanted, table.columns, table.name))
    columns = {heading: table.columns[heading] for heading in parts if heading}
    if len(columns) > 1 and all(map(are_flags, columns.values())):
        return _one_hot(table, columns)
    return Labels(_joined(columns), Certainty.NAMED, tuple(columns))


def _joined(columns: Columns) -> list[str]:
    cells = [whole_numbers(cells) for cells in columns.values()]
    return cells[0] if len(cells) == 1 else [" ".join(filter(None, row)) for row in zip(*cells, strict=True)]


def _usual(table: Table, rest: Columns, marks: Columns, settings: DataSettings) -> Labels | None:
    """The column with a usual heading, if any. Of two that tell the same, the one with names and not numbers."""
    usual = heads.LABEL_HEADINGS | ({"choice"} if ANNOTATION in table.columns else set())
    names = [heading for heading in rest if plain(heading) in heads.NAME_HEADINGS]
    labels = [heading for heading in rest if plain(heading) in usual]
    # A class of one-hot columns may be called Disease, or even Target.
    if len(marks) > 1:
        names = [heading for heading in names if heading not in marks or labels]
    if len(marks) > 2 and _share_with_one_mark(marks) > 0.9:
        labels = [heading for heading in labels if heading not in marks]
        names = [heading for heading in names if heading not in marks]
    labels = [heading for heading in table.declared if heading in rest] or labels or names
    if not labels:
        return None
    first = rest[labels[0]]
    if not all(tell_the_same(first, rest[other]) for other in labels[1:]):
        return Labels([], Certainty.NAMED, doubt=heads.undecided("label_column", labels, table.columns, table.name))
    equals = labels + [heading for heading in names if tell_the_same(first, rest[heading])]
    note = None
    if (others := [heading for heading in names if heading not in equals]) and are_numbers(first):
        note = (
            f"The classes are the ids in {labels[0]}, which {others[0]} does not match one to one. "
            f"{argument('label_column', others[0])} uses that instead."
        )
    for other in (heading for heading in rest if _CORRECTED.fullmatch(plain(heading))):
        if changed := sum(cell not in ("", own) for cell, own in zip(rest[other], first, strict=True)):
            note = (
                f"The labels come from {labels[0]}, although {other} differs in {changed:,} rows. To use that, fill "
                f"its gaps and set {argument('label_column', other)}."
            )
    wants_ids = settings.class_names is not None
    best = next((heading for heading in equals if are_numbers(rest[heading]) == wants_ids), labels[0])
    further = [
        h for h in rest if _NUMBERED_LABEL.fullmatch(plain(h)) and not set(rest[h]).isdisjoint(set(first) - {""})
    ]
    if further and not are_numbers(first):
        return Labels(_listed([rest[heading] for heading in (best, *further)]), Certainty.NAMED, (best, *further))
    return Labels(whole_numbers(rest[best]), Certainty.NAMED, (best,), note)


def _unusual(table: Table, rest: Columns, marks: Columns) -> Labels:
    if not rest:
        doubt = InputError(f"{table.name} has no labels. Its columns are: {some(table.columns, 30)}.")
        return Labels([], doubt=doubt)
    if len(rest) == 1:
        return _guess(table, rest, Certainty.ONLY if repeat(*rest.values()) else Certainty.GUESSED)
    if all(_NUMBERED_LABEL.fullmatch(plain(heading)) for heading in rest) and len(marks) < len(rest):
        return Labels(_listed(list(rest.values())), Certainty.NAMED, tuple(rest))
    likely = [heading for heading, cells in rest.items() if repeat(cells) and heading not in marks]
    share = _share_with_one_mark(marks) if len(marks) > 1 else 0
    if len(nested := [heading for heading in likely if heading.endswith("-metadata.class-name")]) == 1:  # SageMaker
        return _guess(table, {nested[0]: rest[nested[0]]}, Certainty.ONLY)
    if share <= 0.5 and len(named := [heading for heading in likely if plain(heading) in _LIKELY_HEADINGS]) == 1:
        return _guess(table, {named[0]: rest[named[0]]}, Certainty.GUESSED)
    if marks and (unsure := [h for h in likely if {"-1", "1"} <= {*whole_numbers(rest[h])} <= {"-1", "0", "1", ""}]):
        findings = [heading for heading in rest if heading in marks or heading in unsure]
        return _undecided(table, findings, " An image has one label here, and one whose cell is empty is left out.")
    if share > 0.5 and not likely:
        return _one_hot(table, marks)
    if len(marks) == len(rest):
        return _one_hot(table, marks)._replace(certainty=Certainty.GUESSED) if share else _undecided(table, rest)
    if share > 0.5:
        return _undecided(table, likely, f" data.label_column={ONE_HOT} takes the marks in {some(marks)}.")
    if not table.has_header and table.name.rpartition(".")[2].lower() not in ("csv", "tsv"):
        return _first_of_a_list(table, rest)
    repeating = [heading for heading, cells in rest.items() if repeat(cells)]
    return _undecided(table, repeating if len(repeating) > 1 else rest)


def _first_of_a_list(table: Table, rest: Columns) -> Labels:
    """In `path label ...`, the label comes first, unless it may be of two words."""
    likely = [heading for heading, cells in rest.items() if repeat(cells)]
    if not likely:
        return _undecided(table, rest)
    words: Columns = {}
    for heading, cells in rest.items():
        if (are_numbers(cells) and (not words or any(map(repeat, words.values())))) or not table.is_spaced:
            break
        words[heading] = cells
    if len(words) > 1 and repeat(joined := _joined(words)):
        first = next(iter(words.values()))
        if not repeat(first) or tell_the_same(first, joined):
            return _guess(table, words, Certainty.ONLY)
        return _undecided(table, likely, f" {argument('label_column', '+'.join(words))} joins the words.")
    is_plain = not are_numbers(rest[likely[0]]) or len(likely) == 1
    return _guess(table, {likely[0]: rest[likely[0]]}, Certainty.ONLY if is_plain else Certainty.GUESSED)


def _guess(table: Table, columns: Columns, certainty: Certainty) -> Labels:
    note = f"The labels come from the column {'+'.join(columns)} of {table.name}."
    return Labels(_joined(columns), certainty, tuple(columns), note)


def _undecided(table: Table, candidates: Collection[str], more: str = "") -> Labels:
    error = heads.undecided("label_column", candidates, table.columns, table.name)
    if not table.has_header:
        held = (f"{heading} has {some(dict.fromkeys(table.columns[heading]), 3)}" for heading in list(candidates)[:5])
        more += f" The column {'; '.join(held)}."
    return Labels([], Certainty.GUESSED, doubt=InputError(f"{error}{more}"))


def _odd_mark(table: Table, rest: Columns, marks: Columns) -> InputError | None:
    """One cell that is no mark, in what would else be one-hot columns."""
    odd = {}
    for heading, cells in rest.items() if marks else ():
        rows = [row for row, cell in enumerate(cells) if cell.casefold() not in YES and cell.casefold() not in heads.NO]
        if 0 < 10 * len(rows) <= len(cells) and plain(heading) not in heads.LABEL_HEADINGS:
            odd[heading] = rows[0]
    if len(odd) + len(marks) < len(rest) or not odd or _share_with_one_mark(rest) < 0.8:
        return None
    heading, row = next(iter(odd.items()))
    return InputError(
        f"{table.where(row)}: {rest[heading][row]!r} in the column {heading} is neither 0 nor 1. Correct it."
    )


def _share_with_one_mark(marks: Columns) -> float:
    counts = [sum(cell.casefold() in YES for cell in row) for row in zip(*marks.values(), strict=True)]
    return counts.count(1) / len(counts)


def _one_hot(table: Table, marks: Columns) -> Labels:
    names = list(marks) if table.has_header else map(str, range(len(marks)))
    columns = [
        [name * (cell.casefold() in YES) for cell in cells] for name, cells in zip(names, marks.values(), strict=True)
    ]
    return Labels(_listed(columns), Certainty.NAMED, tuple(marks))


def _listed(columns: list[list[str]]) -> list[str]:
    """Each row's one label, or its several as a JSON list."""
    rows = (list(dict.fromkeys(filter(None, row))) for row in zip(*columns, strict=True))
    return [json.dumps(row, ensure_ascii=False) if len(row) > 1 else "".join(row) for row in rows]
