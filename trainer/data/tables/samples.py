"""From entries to samples, each with one label."""

import re
from collections import Counter
from collections.abc import Sequence

from trainer.data.listing import Listing, Sample, Skipped, Source
from trainer.data.naming.extras import means_unlabelled
from trainer.data.tables.entries import Entry
from trainer.data.tables.group_column import settle_subjects
from trainer.data.tables.headings import plain
from trainer.data.tables.several_labels import parts_of
from trainer.errors import InputError
from trainer.text import some

_OPEN = re.compile(r"\?+|-+|\u2014|n/a|to ?do|tb[cd]", re.IGNORECASE)


def add_samples(listing: Listing, entries: Sequence[Entry], heading: str, source: Source) -> None:
    """`heading` is that of the labels' column."""
    policy = source.settings.multi_label
    counts = Counter(entry.label for entry in entries if entry.label)
    parts = parts_of(counts.keys(), plain(heading))
    several = {label for label, held in parts.items() if len(held) > 1}
    if several and policy == "check":
        raise _several_labels([entry for entry in entries if entry.label in several], parts)
    # A cell that only looks like several labels keeps its spelling.
    names = {label: " + ".join(sorted(held)) for label, held in parts.items() if label[0] in "[{(" or len(held) < 2}
    placeholders = set() if source.settings.keeps_all else _placeholders({names.get(one, one) for one in counts})
    placeholders |= set() if source.settings.keeps_all else _open_questions(counts)
    samples = []
    for entry in entries:
        label = names.get(entry.label, entry.label)
        if entry.label in several and policy == "skip":
            listing.unlabelled.append(Skipped(entry.name, f"has several labels ({entry.where})"))
        elif not label or label in placeholders:
            listing.unlabelled.append(Skipped(entry.name, f"has no label ({entry.where})"))
        elif entry.blob is None:
            listing.unreadable.append(Skipped(entry.name, f"no such image ({entry.where})"))
        else:
            samples.append(
                Sample(entry.name, entry.blob, label, entry.split, entry.group, entry.subjects, entry.origin)
            )
    if placeholders:
        listing.notes.append(f"{some(sorted(placeholders))} is taken as no label; data.exclude=none makes it a class.")
    listing.samples += settle_subjects(list(dict.fromkeys(samples)), listing.notes)


def _placeholders(labels: set[str]) -> set[str]:
    """Beside 0 and 1 alone, -1 may be a class."""
    is_gap = {"-1", "2"} <= labels and "-2" not in labels
    return {label for label in labels if means_unlabelled(label, labels)} | ({"-1"} if is_gap else set())


def _open_questions(counts: Counter[str]) -> set[str]:
    """What people type where they do not know yet. Among signs and letters, or if common, it is a class."""
    typed = {label for label in counts if _OPEN.fullmatch(label)}
    has_signs = any(len(label) == 1 and not label.isdigit() for label in counts.keys() - typed)
    usual = counts.total() / max(1, len(counts.keys() - typed))
    return set() if has_signs else {label for label in typed if 4 * counts[label] < usual}


def _several_labels(entries: list[Entry], parts: dict[str, list[str]]) -> InputError:
    rows = some((f"{entry.where} ({' and '.join(parts[entry.label][:4])})" for entry in entries), 8)
    return InputError(
        f"{len(entries):,} {'image has' if len(entries) == 1 else 'images have'} several labels, and an image has one "
        f"label here: {rows}. Set data.multi_label=skip to leave them out, or data.multi_label=combine if each "
        "combination is a class of its own."
    )
