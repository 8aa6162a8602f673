"""Tables that give each image's label, and perhaps its split and its group. Class folders may give the labels."""

import os
from contextlib import suppress

from trainer.data.formats.table import NotATable, Table, Unreadable
from trainer.data.layouts import file_names, folders
from trainer.data.listing import TRAIN, Listing, Source, argument, table_split, with_folder_splits
from trainer.data.naming.folder_names import are_batches
from trainer.data.naming.patterns import pattern_advice
from trainer.data.storage.files import ARROW, SEPARATED, is_table, suffix
from trainer.data.tables import beside_folders
from trainer.data.tables.class_tables import find_class_names
from trainer.data.tables.discovery import Found, find_tables, is_about_labels
from trainer.data.tables.entries import Entry, Reading, read_entries, require_named_columns
from trainer.data.tables.group_column import with_folder_subjects
from trainer.data.tables.joins import join_by_id, labelled_by_title
from trainer.data.tables.label_column import Certainty, repeat, was_meant_for_labels
from trainer.data.tables.merging import merge
from trainer.data.tables.samples import add_samples
from trainer.errors import InputError
from trainer.text import some

OVERRULES = ("folders", "file_names")


def evidence(source: Source) -> str | None:
    if source.chosen or source.settings.table:
        return f"the table {source.chosen}" if source.settings.table or is_table(source.chosen or "") else None
    found = find_tables(source)
    names = [table.name for table in found.tables] or list(_blocking(found, source))
    return f"the table {some(names, 3)}" if names else None


def read(source: Source) -> Listing:
    found, filed = find_tables(source), _class_folders(source)
    is_decided = _is_decided(source)
    try:
        if fault := next(iter(_blocking(found, source).values()), None):
            raise fault
        if not found.tables:
            raise next(
                iter(found.doubts.values()), InputError(f"{source.location} holds no table. Point data.path at one.")
            )
        return _Combination(found, filed, source).listing()
    except InputError as error:
        if (
            isinstance(error, NotATable)
            and not is_decided
            and not filed.samples
            and (advice := pattern_advice(source.images))
        ):
            raise InputError(f"{error} {advice}") from error
        if is_decided or not filed.samples or "data.layout" in str(error) or "data.multi_label" in str(error):
            raise
        if source.settings.label_pattern:
            raise InputError(f"{error} data.layout=file_names reads no table.") from error
        classes = some(sorted(beside_folders.folder_classes(filed)), 3)
        raise InputError(
            f"{error} If the folders {classes} are the classes, data.layout=folders reads no table."
        ) from error


def _is_decided(source: Source) -> bool:
    """Whether the user has asked for the tables' labels."""
    settings = source.settings
    return bool(
        source.chosen or settings.table or settings.images or settings.label_column or settings.layout == "table"
    )


def _class_folders(source: Source) -> Listing:
    """The labels that the images have without a table."""
    if source.settings.label_pattern:
        return file_names.read(source)
    with suppress(InputError):  # Folders that make no sense as classes are none.
        if beside_folders.folder_classes(listing := folders.listed(source)):
            return listing
    return Listing()


def _blocking(found: Found, source: Source) -> dict[str, InputError]:
    """The files that must not be passed over, although they cannot be read as tables of these images."""
    has_images = source.images or source.settings.images
    blocking = {name: error for name, error in found.faults.items() if has_images or suffix(name) in ARROW}
    if not found.doubts:
        return blocking
    classes = beside_folders.folder_classes(_class_folders(source))
    needs_table = not classes or are_batches(classes)
    for name, error in found.doubts.items():
        if not isinstance(error, Unreadable):
            is_meant = suffix(name) in SEPARATED or is_about_labels(name)
            blocks = (
                has_images
                and needs_table
                and is_meant
                and not found.tables
                and (not classes or name in found.strays or is_about_labels(name) or not source.files[name].length)
            )
        elif suffix(name) in ARROW:
            blocks = needs_table or is_about_labels(name)
        else:
            blocks = has_images and (is_about_labels(name) or (needs_table and not found.tables))
        if blocks:
            blocking[name] = error
    return blocking


class _Combination:
    """The tables and the folders of one data set."""

    def __init__(self, found: Found, filed: Listing, source: Source) -> None:
        self._source, self._filed, self._is_decided = source, filed, _is_decided(source)
        self._classes = beside_folders.folder_classes(filed)
        self._listing = Listing()
        tables = [join_by_id(table, source, self._listing.notes) for table in found.tables]
        require_named_columns(tables, source.settings)
        splits = self._splits(tables)
        if not self._classes and not any(splits.values()):
            tables = labelled_by_title(tables, self._listing.notes)
        self._readings = [read_entries(table, splits[table.name], source, self._classes) for table in tables]
        if beside_folders.are_wrappers([entry for reading in self._readings for entry in reading.entries], filed):
            self._classes = set()

    def listing(self) -> Listing:
        listing, source = self._listing, self._source
        doubts = self._keep_useful_readings()
        entries = merge(self._readings, source, listing.notes) if self._readings else []
        has_labels = any(entry.label for entry in entries)
        if has_labels and (self._is_decided or not self._classes):
            names = None
        else:
            self._refuse_images_twice_over(entries)
            names = beside_folders.folder_names_of(entries, self._filed, source) if self._classes else None
        if names is None:
            self._from_tables(entries, doubts)
        else:
            self._from_folders(entries, names)
        is_listed = names is None or any(sample.group or sample.subjects for sample in listing.samples)
        listing.samples = with_folder_subjects(listing.samples, source.settings, listing.notes, is_listed)
        for reading in self._readings:
            listing.notes += reading.notes
            listing.unlabelled += reading.disputed
        named = {sample.name for sample in listing.samples} | {entry.path for entry in listing.unlabelled}
        if unlisted := sorted(source.images.keys() - named):
            listing.notes.append(f"Not in the table, and so not used: {some(unlisted, 2)}.")
        listing.notes[:] = dict.fromkeys(listing.notes)
        return listing

    def _splits(self, tables: list[Table]) -> dict[str, str | None]:
        """The split that each table's name gives it, below the folders that hold all the data."""
        names = [table.name for table in tables]
        if len(names) == 1 and (not self._classes or (self._is_decided and self._source.settings.layout != "auto")):
            return {names[0]: None}
        shared = os.path.commonprefix([*names, *self._source.images]).rfind("/") + 1  # noqa: RUF071 - no local paths
        return {name: table_split(name[shared:]) for name in names}

    def _keep_useful_readings(self) -> list[tuple[Reading, InputError]]:
        """Returns what to say of the tables whose labels are in doubt."""
        doubts = [(reading, reading.labels.doubt) for reading in self._readings if reading.labels.doubt]
        if self._source.settings.label_column and len(doubts) == len(self._readings):
            raise doubts[0][1]
        undecided = [reading for reading, _ in doubts if reading.labels.certainty]
        trusts_folders = self._classes and not are_batches(self._classes) and not self._is_decided
        useful, idle = list[Reading](), list[Reading]()
        for reading in self._readings:
            certainty, doubt = reading.labels.certainty, reading.labels.doubt
            is_weak = trusts_folders and certainty <= Certainty.GUESSED
            competes = is_weak and beside_folders.may_overrule(reading, self._filed)
            if self._source.settings.label_pattern:
                reading.drop_labels()
            elif doubt and (competes or certainty == Certainty.NAMED):
                raise doubt
            if is_weak and not competes and not beside_folders.follow_folders(reading.entries):
                reading.drop_labels()
            elif (
                self._classes
                and certainty == Certainty.GUESSED
                and not self._is_decided
                and not repeat(reading.labels.cells)
            ):
                reading.drop_labels()  # checksums, or addresses
            tells = reading.labels.cells or any(e.split or e.group or e.subjects for e in reading.entries)
            (useful if tells else idle).append(reading)
        has_labels = any(reading.labels.cells for reading in useful)
        if not has_labels and not trusts_folders and not self._source.settings.label_pattern:
            serious = [
                pair
                for pair in doubts
                if pair[0] in undecided or not self._classes or was_meant_for_labels(pair[0].table)
            ]
            if serious:
                reading, doubt = max(serious, key=lambda pair: pair[0] in undecided)
                advice = "" if reading in undecided else pattern_advice(self._source.images)
                raise InputError(f"{doubt} {advice}".strip())
        if idle:
            self._listing.notes.append(
                f"No labels or splits are taken from {some((reading.table.name for reading in idle), 3)}. "
                "data.label_column names a column of labels."
            )
        self._readings = useful
        return doubts

    def _refuse_images_twice_over(self, entries: list[Entry]) -> None:
        if self._classes and (inside := next((entry for entry in entries if entry.table.embedded), None)):
            raise InputError(
                f"{self._source.location} can be read in more than one way. Choose data.layout=folders for the class "
                f"folders {some(sorted(self._classes), 3)}, or data.layout=table for the images in {inside.table.name}."
            )

    def _from_tables(self, entries: list[Entry], doubts: list[tuple[Reading, InputError]]) -> None:
        listing, source = self._listing, self._source
        labelled = {entry.name for entry in entries if entry.label}
        for reading in self._readings:
            if not reading.labels.cells and not any(entry.name in labelled for entry in reading.entries):
                if reading.split == TRAIN and (doubt := dict(doubts).get(reading)):
                    raise doubt
                listing.notes.append(f"{reading.table.name} has no labels and is left out.")
                entries = [entry for entry in entries if entry.table is not reading.table]
        giving = [reading for reading in self._readings if reading.labels.cells]
        listing.notes += [reading.labels.note for reading in giving if reading.labels.note][:1]
        if len({reading.split for reading in self._readings}) == 1 and (only := self._readings[0].split):
            entries = self._without_table_split(entries, only)
        add_samples(listing, entries, giving[0].labels.headings[0], source)
        listing.samples = with_folder_splits(listing.samples, source.settings)
        if self._classes and not self._is_decided:
            listing.notes.append(
                f"The labels come from {some((reading.table.name for reading in giving), 3)}, and the folders "
                f"{some(sorted(self._classes), 3)} are no classes. data.layout=folders makes them so."
            )
        self._name_classes([reading.table.name for reading in self._readings])

    def _without_table_split(self, entries: list[Entry], only: str) -> list[Entry]:
        """A name that all tables share divides nothing."""
        if any(entry.split != only for entry in entries):
            return entries
        return [entry._replace(split=None) for entry in entries]

    def _name_classes(self, used: list[str]) -> None:
        listing, source = self._listing, self._source
        if source.settings.class_names or source.as_first_release or not listing.samples:
            return
        found = find_class_names({sample.label for sample in listing.samples}, used, source)
        if not found:
            return
        file, names = next(iter(found.items()))
        if all(other == names for other in found.values()):
            listing.class_names = names
            listing.notes.append(f"The classes' names come from {file}; data.class_names=none keeps the numbers.")
        else:
            choice = argument("class_names", file)
            listing.notes.append(f"{some(found)} name the classes differently. Choose one, as {choice} does.")

    def _from_folders(self, entries: list[Entry], names: dict[str, str]) -> None:
        listing, filed = self._listing, self._filed
        splits = {entry.split for entry in entries}
        add_samples(listing, beside_folders.with_folder_labels(entries, names, filed), "", self._source)
        listing.samples += beside_folders.unlisted(entries, filed, TRAIN in splits)
        if len({sample.split for sample in listing.samples}) == 1:
            listing.samples = [sample._replace(split=None) for sample in listing.samples]
        listed = {entry.name for entry in entries}
        listing.unlabelled += [entry for entry in filed.unlabelled if entry.path not in listed]
        listing.notes += filed.notes
        listing.layout = "file_names" if self._source.settings.label_pattern else "folders"
        if self._readings:
            gives = (
                "give splits"
                if splits - {None} and any(sample.split for sample in listing.samples)
                else "add no labels"
            )
            tables = some((reading.table.name for reading in self._readings), 3)
            listing.notes.append(
                f"The {listing.layout.replace('_', ' ')} give the classes, and the rows of {tables} {gives}. "
                f"data.layout={listing.layout} reads no table."
            )
