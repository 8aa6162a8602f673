"""Tables beside folders that could be classes: which of the two gives the labels, and what the other adds."""

import posixpath
import re
from collections.abc import Sequence

from trainer.data.listing import TRAIN, Listing, Sample, Source
from trainer.data.naming.folder_names import are_batches, are_numbered, is_generic
from trainer.data.tables.entries import Entry, Reading
from trainer.data.tables.headings import are_numbers, plain, tell_the_same
from trainer.errors import InputError
from trainer.text import some

_LABEL_FILE = re.compile(r"label|truth|^gt\b", re.IGNORECASE)


def folder_classes(folders: Listing) -> set[str]:
    """Those of the training images. A folder such as val/images is none."""
    classes = {sample.label for sample in folders.samples if sample.split in (None, TRAIN)}
    return classes if len(classes) > 1 else set()


def are_wrappers(entries: Sequence[Entry], folders: Listing) -> bool:
    """Whether the listed images are nearly all there are and lie deep in one folder, as in `src` beside `docs`."""
    listed = {entry.name for entry in entries}
    inside = [sample for sample in folders.samples if sample.name in listed]
    if len({sample.label for sample in inside}) != 1 or len(inside) < 0.9 * len(folders.samples):
        return False
    return is_generic(inside[0].label) or _parent(inside[0].name) != inside[0].label


def follow_folders(entries: Sequence[Entry]) -> bool:
    """Whether labels change from folder to folder and never within one, unlike boxes and sizes."""
    pairs = {(posixpath.dirname(entry.name), entry.label) for entry in entries}
    return len({folder for folder, _ in pairs}) == len(pairs) and 1 < len({label for _, label in pairs}) < len(entries)


def may_overrule(reading: Reading, folders: Listing) -> bool:
    """Whether a table is named for its labels, and none of its columns tells what the folders do."""
    if not reading.labels.certainty or not _LABEL_FILE.search(posixpath.basename(reading.table.name)):
        return False
    folder_of = {sample.name: sample.label for sample in folders.samples}
    homes = [folder_of.get(entry.name, "") for entry in reading.entries]
    columns = ([cells[entry.row] for entry in reading.entries] for cells in reading.table.columns.values())
    return len(set(homes) - {""}) > 1 and not any(tell_the_same(homes, cells) for cells in columns)


def folder_names_of(entries: Sequence[Entry], folders: Listing, source: Source) -> dict[str, str] | None:
    """The folder that each of the tables' labels stands for, or None if the folders are no classes."""
    classes = folder_classes(folders)
    folder_of = {sample.name: sample.label for sample in folders.samples if sample.label in classes}
    labelled = [entry for entry in entries if entry.label and entry.blob]
    inside = [entry for entry in labelled if entry.name in folder_of]
    labels, homes = [entry.label for entry in inside], [folder_of[entry.name] for entry in inside]
    spelt = {_loosely(name): name for name in classes}
    names = {label: spelt[_loosely(label)] for label in {e.label for e in labelled} if _loosely(label) in spelt}
    names |= {label: label for label in names if label in classes}
    are_counted = are_batches(classes) or are_numbered(classes)
    differing = [entry for entry in inside if names.get(entry.label) != folder_of[entry.name]]
    if not labelled or (names and not differing):
        return names
    if inside and tell_the_same(labels, homes) and (not names or are_numbers(labels)):
        is_better = are_batches(classes) or (are_numbers(classes) and not are_numbers(labels))
        return None if is_better else dict(zip(labels, homes, strict=True))
    parents = [_parent(entry.name) for entry in inside]
    if inside and tell_the_same(labels, parents) and len(set(zip(labels, homes, strict=True))) == len(set(labels)):
        return None  # The classes are folders further down.
    if 2 * len(differing) > len(inside) and are_counted and (not names or are_numbers(labels)):
        return None
    if are_batches(classes) or (not names and inside and _hold_no_class(set(homes), inside)):
        return None
    example = (differing or labelled)[0]
    place = f"in the folder {folder_of[example.name]}" if differing else "in none of them"
    raise InputError(
        f"{source.location} can be read in more than one way: {example.where} labels {example.name} as "
        f"{example.label}, which lies {place}. Choose data.layout=folders for the class folders "
        f"{some(sorted(classes), 3)}, or data.layout=table for the labels in {example.table.name}."
    )


def with_folder_labels(entries: Sequence[Entry], names: dict[str, str], folders: Listing) -> list[Entry]:
    """The listed images under their folders' names."""
    classes = folder_classes(folders)
    known = {sample.name: sample for sample in folders.samples}
    result = []
    for entry in entries:
        sample = known.get(entry.name)
        is_filed = sample and (sample.label in classes or not (entry.label or is_generic(sample.label)))
        label = sample.label if sample and is_filed else names.get(entry.label, entry.label)
        # Only where its folder trains does a list's word count, which may set some of these images aside.
        split = sample.split if sample and sample.split not in (None, TRAIN) and entry.split in (None, TRAIN) else None
        if not entry.blob and not label and entry.split:
            label = _parent(entry.name)
        result.append(entry._replace(label=label, split=split or entry.split or (sample and sample.split)))
    return result


def unlisted(entries: Sequence[Entry], folders: Listing, lists_training: bool) -> list[Sample]:
    """The images that only folders label. Where a table lists the training images, no others train."""
    listed = {entry.name for entry in entries}
    others = [sample for sample in folders.samples if sample.name not in listed]
    return [sample for sample in others if not lists_training or sample.split not in (None, TRAIN)]


def _hold_no_class(homes: set[str], entries: Sequence[Entry]) -> bool:
    """One folder whose images a table above it sorts into classes, or folders such as photos and images."""
    if all(map(is_generic, homes)):
        return True
    return len(homes) == 1 and homes.isdisjoint(entries[0].table.name.split("/"))


def _parent(name: str) -> str:
    return posixpath.basename(posixpath.dirname(name))


def _loosely(name: str) -> str:
    return str(int(name)) if name.isascii() and name.isdigit() and len(name) < 20 else plain(name) or name
