"""Labelled images to score a model on: any layout, without making splits, and with classes matched by name."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import PurePath

from trainer.cache.store import Cache
from trainer.data.copies import link
from trainer.data.formats.corrections import correct
from trainer.data.labels import name_classes
from trainer.data.layouts import file_names, folders, read_layout, table, tfrecords
from trainer.data.leaks import equal_pairs, subject_pairs
from trainer.data.listing import TEST, TRAIN, VALIDATION, Listing, Sample, Source
from trainer.data.naming.siblings import originals
from trainer.data.settings import DataSettings
from trainer.data.storage.files import clean_name
from trainer.data.storage.locate import open_source
from trainer.errors import InputError
from trainer.progress import Progress
from trainer.text import natural_order, some

ALL = "all"


class MissingSplit(InputError):
    """The data does not bring the split that is asked for."""


def _listing(source: Source) -> Listing:
    """Training needs two class folders to know a layout. Here one will do, even if it is the folder that is named."""
    has_layout = any(layout.evidence(source) for layout in (file_names, folders, table, tfrecords))
    if has_layout or source.settings.layout not in ("auto", "folders") or source.chosen or not source.images:
        return read_layout(source)[1]
    if not (listing := folders.read(source)).samples:
        label = PurePath(source.location).name
        listing = Listing([Sample(name, blob, label) for name, blob in source.images.items()])
    correct(listing, source)
    return listing


def _grouped(samples: list[Sample]) -> list[Sample]:
    """Images of one subject, or made from one photo, are no more independent than those of a stated group."""
    if not (kin := [*subject_pairs(samples), *equal_pairs(originals(samples))]):
        return samples
    roots = link(len(samples), [*kin, *equal_pairs(sample.group for sample in samples)])
    return [sample._replace(group=str(root)) for sample, root in zip(samples, roots, strict=True)]


def _spelling(name: str) -> str:
    """Single letters are often meant as two classes."""
    return name if len(name) == 1 else re.sub(r"[\s_]+", " ", name).strip().casefold()


def match_classes(names: Collection[str], classes: Sequence[str]) -> dict[str, int]:
    """The model's class for each name that has one: the same name, or the only one that is spelt nearly alike."""
    exact, alike = {clean_name(name): label for label, name in enumerate(classes)}, defaultdict(list)
    for name, label in exact.items():
        alike[_spelling(name)].append(label)
    near = {name: alike[_spelling(name)][0] for name in names if len(alike[_spelling(name)]) == 1}
    return near | {name: exact[name] for name in names if name in exact}


class Labelled:
    """`split` is one that the data brings, or `all`. Without it: the test split, else validation, else all."""

    def __init__(
        self, settings: DataSettings, split: str | None, classes: Sequence[str], cache: Cache, progress: Progress
    ) -> None:
        source = open_source(settings, cache, progress)
        listing = _listing(source)
        self.location, self.notes, self.skipped = (
            source.location,
            listing.notes,
            listing.unreadable + listing.unlabelled,
        )
        if not listing.samples:
            examples = some((f"{path} ({reason})" for path, reason in sorted(self.skipped)), 3)
            raise InputError(f"Found no labelled images in {self.location}. Left out: {examples or 'nothing'}.")
        name_of = name_classes(listing, source, self.notes)
        if listing.class_names and not match_classes(set(name_of.values()), classes):  # The model knows them by number.
            name_of = {label: label for label in name_of}
        samples = _grouped([sample._replace(label=name_of[sample.label]) for sample in listing.samples])
        self.labels = match_classes(set(name_of.values()), classes)
        """The model's class for each of the data's that it knows."""
        self.split = self._choose_split(samples, split)
        self.samples = [sample for sample in samples if self.split in (ALL, sample.split)]

        names = sorted({sample.label for sample in self.samples}, key=natural_order)
        if self.labels.keys().isdisjoint(names):
            raise InputError(
                f"The model knows none of the classes in {self.location} ({some(names)}). It knows {some(classes)}. "
                "Point data.path at images of these, and name the classes alike or give data.class_names."
            )
        matched = ((name, classes[self.labels[name]]) for name in names if name in self.labels)
        if respelt := [f"{name} as {known}" for name, known in matched if name != known]:
            self.notes.append(f"Taking {some(respelt, 3)}.")

    def _choose_split(self, samples: Sequence[Sample], asked: str | None) -> str:
        given = {sample.split for sample in samples}
        if asked not in (None, ALL, *given):
            brought = some(split for split in (TRAIN, VALIDATION, TEST) if split in given) or "none"
            raise MissingSplit(f"{self.location} has no {asked} split (it has: {brought}). Leave --split out.")
        if asked or len(given) == 1:
            return asked or ALL
        # Competitions ship their test images under a placeholder such as `unknown`.
        usable = {sample.split for sample in samples if sample.label in self.labels}
        if (chosen := next((split for split in (TEST, VALIDATION) if split in usable), ALL)) != ALL:
            self.notes.append(f"The data brings splits, so only {chosen} is scored. --split chooses another, or all.")
        return chosen
