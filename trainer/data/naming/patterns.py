"""Patterns that take a label from a file's name, and the one that seems to fit."""

import re
from collections import Counter
from collections.abc import Collection

from trainer.data.listing import SPLIT_WORD, argument, split_mentioned
from trainer.data.storage.files import stem
from trainer.errors import InputError
from trainer.text import natural_order, some

_PARTS = {
    "LABEL": r"(?P<label>.+)",
    "NUMBER": r"(?<![0-9])[0-9]+",
    "SPLIT": rf"(?P<split>(?i:{SPLIT_WORD.pattern}))",
    "ANY": ".*?",
    "*": ".*?",
}
_MOST_WILDCARDS = 4
_SIGNS = "._- "
_USUAL = [
    *(f"LABEL{one}SPLIT{other}NUMBER" for one in _SIGNS for other in _SIGNS),
    *(f"SPLIT{one}LABEL{other}NUMBER" for one in _SIGNS for other in _SIGNS),
    *(form.replace("_", sign) for form in ("LABEL_NUMBER_NUMBER", "LABEL_NUMBER", "NUMBER_LABEL") for sign in _SIGNS),
    *("LABEL (NUMBER)", "LABELNUMBER"),
    *(
        form.replace("_", sign)
        for form in ("ANY_NUMBER_LABEL", "LABEL_NUMBER_ANY", "LABEL_ANY", "LABEL_ANY_ANY", "ANY_LABEL", "ANY_LABEL_ANY")
        for sign in _SIGNS
    ),
]
_SAMPLE = 2000
_CAMERA_WORD = re.compile(r"(img|image|dsc[nf]?|pxl|photo|pic|picture|frame|scan|screenshot|p)?[\W\d_]*", re.IGNORECASE)


def compiled(pattern: str) -> re.Pattern[str]:
    """A pattern with LABEL in it, or else a regular expression whose first group is the label."""
    if "LABEL" in pattern:
        pieces = re.split(r"(LABEL|NUMBER|SPLIT|ANY|\*)", pattern)
        if sum(piece in ("ANY", "*") for piece in pieces) > _MOST_WILDCARDS:
            raise InputError(f"data.label_pattern={pattern} has more than {_MOST_WILDCARDS} wildcards. Use fewer.")
        expression = "^" + "".join(_PARTS.get(piece) or re.escape(piece) for piece in pieces) + "$"
    else:
        expression = pattern
    try:
        form = re.compile(expression)
    except re.error as error:
        raise InputError(f"data.label_pattern={pattern} is no pattern: {error}.") from error
    if not form.groups:
        raise InputError(f"data.label_pattern={pattern} does not say where the label is. Write it like LABEL_NUMBER.")
    return form


def read_name(form: re.Pattern[str], name: str) -> tuple[str, str]:
    """The label and the split, each empty if the name has none. The pattern may leave out the extension."""
    match = form.search(stem(name)) or form.search(name.rpartition("/")[2])
    if not match or match.end("label" if "label" in form.groupindex else 1) > len(stem(name)):
        return "", ""
    named = match.groupdict()
    return (named.get("label") or match[1] or "").strip(), named.get("split") or ""


def suggest(names: Collection[str]) -> tuple[str, dict[str, str]] | None:
    """The usual pattern that gives most of these images a few repeating labels, and a sample of those."""
    trained = [name for name in names if split_mentioned(name.rpartition("/")[0]) in (None, "train")] or list(names)
    sample = sorted(trained)[:: len(trained) // _SAMPLE + 1]
    best, most = None, len(sample) / 2
    for pattern in _USUAL:
        form = compiled(pattern)
        labels = {name: label for name in sample if (label := read_name(form, name)[0])}
        counts = Counter(labels.values())
        words = [label for label in counts if not _CAMERA_WORD.fullmatch(label)]
        are_ids = all(map(str.isdigit, counts)) and len(counts) ** 2 <= len(labels)
        if len(labels) > most and 1 < len(counts) <= len(labels) / 2 and (len(words) > 1 or are_ids):
            best, most = (pattern, labels), len(labels)
    return best


def pattern_advice(names: Collection[str]) -> str:
    if not (found := suggest(names)):
        return ""
    classes = sorted(set(found[1].values()), key=natural_order)
    return (
        f"If the file names hold the labels, {argument('label_pattern', found[0])} gives the classes {some(classes)}."
    )
