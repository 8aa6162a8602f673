"""A folder for each class, with split folders above or below them or none."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from trainer.data.listing import (
    TRAIN,
    Listing,
    Sample,
    Skipped,
    Source,
    folders_above,
    remembered,
    split_named,
    splits_among,
)
from trainer.data.naming.extras import extras
from trainer.data.naming.folder_names import are_batches
from trainer.data.naming.patterns import pattern_advice, suggest
from trainer.data.naming.renderings import Folder, below_top_level, without_second_copy
from trainer.data.tables.group_column import with_folder_subjects
from trainer.errors import InputError
from trainer.text import some


def evidence(source: Source) -> str | None:
    if source.chosen or source.settings.table or source.settings.images:
        return None
    folders = _image_folders(source)
    with suppress(InputError):  # raised again if this layout is the one that is read
        folders = _without_wrappers(_take_out_splits(folders, source)[1])
    names = sorted({"/".join(parts) for parts in folders.values() if parts})
    return f"the class folders {some(names, 3)}" if len(names) > 1 else None


def read(source: Source) -> Listing:
    listing = listed(source)
    listing = replace(listing, unlabelled=list(listing.unlabelled), unreadable=[], notes=list(listing.notes))
    listing.samples = with_folder_subjects(listing.samples, source.settings, listing.notes)
    classes = sorted({sample.label for sample in listing.samples})
    if source.settings.layout == "auto" and are_batches(classes):
        folder_of = {sample.name: sample.label for sample in listing.samples}
        _, labels = suggest(folder_of) or ("", {})
        if len({(label, folder_of[name]) for name, label in labels.items()}) > max(
            len(classes), len({*labels.values()})
        ):
            raise InputError(
                f"In {source.location}, the folders {some(classes, 3)} look like batches. {pattern_advice(folder_of)} "
                "If the folders are the classes, set data.layout=folders instead."
            )
        listing.notes.append(f"The folders {some(classes, 3)} look like batches, but nothing else gives labels.")
    return listing


@remembered
def listed(source: Source) -> Listing:
    listing, left_out = Listing(), extras(source)
    splits, all_below = _take_out_splits(_image_folders(source), source)
    all_below = _without_wrappers(all_below)
    below = _without_wrappers(without_second_copy(all_below, source, listing.notes))
    while (lower := below_top_level(below, source, listing.notes)) is not None:
        below = _without_wrappers(lower)
    depth = source.settings.class_depth
    for reason, count in Counter(left_out.values()).items():
        example = min(name for name in left_out if left_out[name] == reason)
        listing.notes.append(
            f"{count:,} images such as {example} are left out: {reason}. data.exclude=none keeps them."
        )
    for name, blob in source.images.items():
        folder = name.rpartition("/")[0]
        if name in left_out:
            listing.unlabelled.append(Skipped(name, left_out[name]))
        elif folder in all_below and folder not in below:
            listing.unlabelled.append(Skipped(name, "another rendering of the set"))
        elif below.get(folder):
            listing.samples.append(Sample(name, blob, "/".join(below[folder][:depth]), splits.get(folder)))
        else:
            where = "a class folder" if folder in below else "the split folders"
            listing.unlabelled.append(Skipped(name, f"lies outside {where}"))
    nested = {parts[: depth + 1] for parts in below.values() if len(parts) > depth}
    if len(nested) > len({parts[:depth] for parts in nested}):
        listing.notes.append(
            f"Subfolders such as {'/'.join(min(nested))} count towards the class above them. "
            f"With data.class_depth={depth + 1} each is a class."
        )
    return listing


def _image_folders(source: Source) -> dict[str, Folder]:
    left_out = extras(source)
    names = {name.rpartition("/")[0] for name in source.images if name not in left_out}
    return {name: tuple(name.split("/")) if name else () for name in names}


def _without_wrappers(folders: dict[str, Folder]) -> dict[str, Folder]:
    """Drop the leading folders that all share, as `photos` in photos/cat and photos/dog."""
    while len({parts[0] for parts in folders.values() if parts}) == 1 and any(parts[1:] for parts in folders.values()):
        folders = {name: parts[1:] for name, parts in folders.items()}
    return folders


def _take_out_splits(folders: dict[str, Folder], source: Source) -> tuple[dict[str, str], dict[str, Folder]]:
    """Each folder's split, and its path without the split's name."""
    level = _split_level(folders.values(), source)
    if level is None and (renamed := _with_plain_split_names(folders)):
        level = _split_level(renamed.values(), source)
        folders = folders if level is None else renamed
    if level is None:
        return {}, folders
    splits, below = {}, {}
    for name, parts in folders.items():
        if len(parts) > level and (split := split_named(parts[level])):
            rest = parts[level + 1 :]
            # Unpacking train.zip often gives train/train.
            doubled = len(rest) > 1 and rest[0] == parts[level]
            splits[name], below[name] = split, parts[:level] + rest[doubled:]
    return splits, below


def _with_plain_split_names(folders: dict[str, Folder]) -> dict[str, Folder]:
    """With `train` and `test` for `cars_train` and `cars_test`, or nothing if there are no such folders."""
    paired = splits_among(folders_above(folders))
    plain = {path.rpartition("/")[2]: split for path, split in paired.items()}
    return {name: tuple(plain.get(part, part) for part in parts) for name, parts in folders.items() if plain}


def _split_level(folders: Collection[Folder], source: Source) -> int | None:
    """The depth at which folders name splits. A class may be called train or test too, so their company decides."""
    wanted = source.settings.split_folders
    if wanted is False:
        return None
    for level in range(max(map(len, folders), default=0)):
        deep = [parts for parts in folders if len(parts) > level]
        named = [parts for parts in deep if split_named(parts[level])]
        splits = {split_named(parts[level]) for parts in named}
        if not named:
            continue
        if wanted or len(named) == len(deep):
            if len(splits) > 1 or len(named) < len(deep):
                return level
            continue
        holds_classes = len({parts for parts in named if split_named(parts[level]) == TRAIN}) > 1
        if len(splits) > 1 and holds_classes:
            return level
        if len(splits) > 1 or len(named) > len({parts[level] for parts in named}):
            others = {parts[level] for parts in deep if not split_named(parts[level])}
            raise InputError(
                f"In {source.location}, {some(sorted({parts[level] for parts in named}))} could be a split or a class "
                f"beside {some(sorted(others))}. Set data.split_folders=true for splits, which leaves the other "
                "folders out, or data.split_folders=false for classes."
            )
    return None
