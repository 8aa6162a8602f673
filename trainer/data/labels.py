"""From the labels that a layout found to the classes' names."""

import unicodedata
from collections import Counter

from trainer.data.formats.class_names import read_class_names
from trainer.data.listing import Listing, Source
from trainer.errors import InputError
from trainer.text import some


def name_classes(listing: Listing, source: Source, notes: list[str]) -> dict[str, str]:
    """The class of each label."""
    samples = listing.samples
    counts = Counter(sample.label for sample in samples)
    if listing.class_names:
        return {label: listing.class_names[label] for label in counts}
    if source.settings.class_names and source.settings.class_names != "none":
        return read_class_names(source.settings.class_names, counts, source)
    classes = _settle_spelling(counts, source)
    words = sorted(label for label in counts if not label.removeprefix("-").isdigit())
    if words and sum(counts[label] for label in words) < len(samples) / 10:
        notes.append(f"Nearly all labels are numbers, but these count as classes too: {some(words)}.")
    return classes


def _settle_spelling(counts: Counter[str], source: Source) -> dict[str, str]:
    policy = source.settings.label_case
    usual: dict[str, str] = {}
    classes = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        # Single letters are the one common case where A and a are meant as two classes.
        distinct = policy == "keep" or (policy == "check" and len(label) == 1 and label.isalpha())
        classes[label] = label if distinct else usual.setdefault(loosely(label), label)
        if policy == "check" and classes[label] != label:
            raise InputError(
                f"The labels {classes[label]!r} and {label!r} differ only in letter case, spacing or the like. "
                "Set data.label_case=merge if they are one class, or data.label_case=keep if they are two."
            )
    return classes


def loosely(label: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return (text.lstrip("0") if text.isdigit() else text.removesuffix(".")) or text[:1]
