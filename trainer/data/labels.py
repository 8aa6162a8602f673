"""From the labels that a layout found to the classes' names."""

from collections import Counter
from collections.abc import Sequence

from trainer.data.class_names import read_class_names
from trainer.data.listing import Sample, Source
from trainer.errors import InputError


def name_classes(samples: Sequence[Sample], source: Source) -> dict[str, str]:
    """The class of each label."""
    counts = Counter(sample.label for sample in samples)
    if source.settings.class_names:
        return read_class_names(source.settings.class_names, counts, source)
    return _settle_spelling(counts, source)


def _settle_spelling(counts: Counter[str], source: Source) -> dict[str, str]:
    policy = source.settings.label_case
    usual: dict[str, str] = {}
    classes = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        # Single letters are the one common case where A and a are meant as two classes.
        distinct = policy == "keep" or (policy == "check" and len(label) == 1)
        classes[label] = label if distinct else usual.setdefault(" ".join(label.casefold().split()), label)
        if policy == "check" and classes[label] != label:
            raise InputError(
                f"The labels {classes[label]!r} and {label!r} differ only in letter case or spacing. "
                "Set data.label_case=merge if they are one class, or data.label_case=keep if they are two."
            )
    return classes
