"""The file that maps label ids to class names."""

import json
import re
from collections.abc import Collection
from pathlib import Path

from trainer.data.formats.text import all_rows, read_text, sample_rows
from trainer.data.formats.workbooks import read_sheets
from trainer.data.listing import Source
from trainer.data.storage.files import WORKBOOKS, Blob, clean_name, has_image_suffix, suffix, whole_file
from trainer.errors import InputError
from trainer.text import natural_order, some

_LONGEST_CARD = 2**20


def read_class_names(file: str, labels: Collection[str], source: Source) -> dict[str, str]:
    """The name of each label."""
    book, _, sheet = file.partition("#")
    if suffix(book) not in WORKBOOKS:
        return names_from_rows(file, file_rows(file, _locate(file, source), labels, source.settings.encoding), labels)
    sheets = read_sheets(book, _locate(book, source))
    title = min(sheets, key=lambda title: (title != file, len(sheets[title])), default="")
    if sheet and title != file and len(sheets) > 1:
        raise InputError(f"data.class_names={file} is none of {some(sheets)}.")
    return names_from_rows(file, [row.cells for row in sheets.get(title, ())], labels)


def file_rows(file: str, blob: Blob, labels: Collection[str], encoding: str) -> list[list[str]]:
    text = read_text(file, blob, encoding)
    return _json_rows(file, text) if suffix(file) == "json" else _text_rows(file, text, set(map(_plain_id, labels)))


def card_rows(card: Blob) -> list[list[list[str]]]:
    """The ids and names of the one `class_label` in the head of a Hugging Face data set's card, if it has one."""
    import yaml

    head = re.match(rb"---\r?\n(.*?)\n---", card.read(_LONGEST_CARD), re.DOTALL)
    try:
        features = yaml.load(head[1], yaml.BaseLoader)["dataset_info"]["features"] if head else []
        (names,) = (
            one["dtype"]["class_label"]["names"]
            for one in features
            if isinstance(one.get("dtype"), dict) and "class_label" in one["dtype"]
        )
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
    except (yaml.YAMLError, LookupError, TypeError, AttributeError, ValueError, RecursionError):
        return []
    return [[[str(key), clean_name(name)] for key, name in pairs if isinstance(name, str)]]


def names_from_rows(file: str, rows: list[list[str]], labels: Collection[str]) -> dict[str, str]:
    ids = set(map(_plain_id, labels))
    if all(len(row) == 1 for row in rows):
        rows = _numbered(file, [row[0] for row in rows], ids)
    pairs = [row for row in rows if len(row) > 1]
    if any(len(row) > 2 for row in pairs if ids & {_plain_id(cell) for cell in row}):
        pairs = _id_and_name(file, pairs, ids)
    id_side = max((0, 1), key=lambda side: len(ids & {_plain_id(row[side]) for row in pairs}))
    names: dict[str, str] = {}
    for row in pairs:
        key, name = _plain_id(row[id_side]), row[1 - id_side]
        if names.setdefault(key, name) != name:
            raise InputError(f"{file} gives {key} two names, {names[key]} and {name}. Keep one.")
    if unnamed := [label for label in labels if not names.get(_plain_id(label))]:
        raise InputError(f"{file} has no name for the labels {some(sorted(unnamed, key=natural_order))}. Add them.")
    return {label: names[_plain_id(label)] for label in labels}


def _id_and_name(file: str, rows: list[list[str]], ids: set[str]) -> list[list[str]]:
    """Of more columns, the one that has all the ids, and the one that has one name for each."""
    width = max(map(len, rows))
    columns = [[row[place] if place < len(row) else "" for row in rows] for place in range(width)]
    choices = {}
    for keys in ([_plain_id(cell) for cell in cells] for cells in columns):
        for cells in columns if ids <= set(keys) else ():
            pairs = {(key, name) for key, name in zip(keys, cells, strict=True) if key in ids}
            names = {name for _, name in pairs}
            if len(pairs) == len(names) == len(ids) and not any(n.isdigit() or has_image_suffix(n) for n in names):
                choices[frozenset(pairs)] = cells[0].casefold()
    named = [pairs for pairs, heading in choices.items() if re.match(r"((class|label|category).?)?name", heading)]
    if len(best := named or list(choices)) != 1:
        raise InputError(f"{file} has more than two columns. Keep only the id and the name.")
    return [list(pair) for pair in best[0]]


def _locate(file: str, source: Source) -> Blob:
    """Inside the data first, then from the working folder."""
    inside = [name for name in source.files if f"/{name}".endswith(f"/{file}")]
    if inside:
        return source.files[min(inside, key=len)]
    for path in (Path(source.folder or ".", file), Path(file).expanduser()):
        if path.is_file():
            return whole_file(str(path))
    raise InputError(f"data.class_names={file} is neither in {source.location} nor in the working folder.")


def _json_rows(file: str, text: str) -> list[list[str]]:
    try:
        content = json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON: {error}.") from error
    if isinstance(content, dict):
        content = content.get("id2label", content)
    if not isinstance(content, dict | list):
        content = [None]
    rows = [list(pair) for pair in content.items()] if isinstance(content, dict) else [[name] for name in content]
    if not all(isinstance(cell, str | int) for row in rows for cell in row):
        raise InputError(f'{file} must be a list of names, or an object such as {{"0": "cat", "1": "dog"}}.')
    return [[clean_name(str(cell).strip()) for cell in row] for row in rows]


def _text_rows(file: str, text: str, ids: set[str]) -> list[list[str]]:
    def holds_id(cells: list[str]) -> bool:
        return len(cells) > 1 and any(_plain_id(cell) in ids for cell in cells)

    separator, sample = sample_rows(text, holds_id)
    if suffix(file) in ("csv", "tsv") or any(holds_id(row.cells) for row in sample):
        return [row.cells for row in all_rows(file, text, separator)]
    lines = [clean_name(line.strip()) for line in text.strip().splitlines()]
    spaced = [line.split(maxsplit=1) for line in lines if line]
    if ids <= {_plain_id(row[0].rstrip(":")) for row in spaced if len(row) == 2}:
        return [[row[0].rstrip(":"), *row[1:]] for row in spaced]
    return [[line] for line in lines if line]


def _numbered(file: str, names: list[str], ids: set[str]) -> list[list[str]]:
    """A bare list says nothing of its first id, so it is taken only where it fits the labels in one way."""
    for first in (0, 1):
        span = [str(number) for number in range(first, first + len(names))]
        # With a name to spare, a heading could be taken for the first class.
        if ids == set(span) or (suffix(file) == "json" and first == 0 and "0" in ids):
            return [list(pair) for pair in zip(span, names, strict=True)]
    raise InputError(
        f"{file} lists {len(names)} names without ids, and the data has the {len(ids)} labels "
        f"{some(sorted(ids, key=natural_order))}. Write an id and a name on each line, such as 0,cat."
    )


def _plain_id(text: str) -> str:
    return (text.lstrip("0") or "0") if text.isdigit() else text
