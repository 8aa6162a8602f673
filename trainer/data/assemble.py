"""Turn scanned samples into a data set: name the classes, find the copies, stop leaks and make the splits."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from trainer.data import copies, leaks
from trainer.data.dataset import Dataset, Findings, Folds, Item, Move
from trainer.data.images.decode import DECODER
from trainer.data.labels import name_classes
from trainer.data.leaks import Ties, equal_pairs
from trainer.data.listing import SPLITS, TRAIN, Listing, Sample, Skipped, Source
from trainer.data.naming.patterns import pattern_advice
from trainer.data.naming.siblings import originals
from trainer.data.splitting.assignment import Assignment, Rules
from trainer.data.splitting.division import Division
from trainer.data.splitting.staying import recall
from trainer.data.storage.files import content_digest
from trainer.errors import InputError
from trainer.export.model_files import marks
from trainer.text import natural_order, some


def assemble(
    source: Source, layout: str, listing: Listing, records: np.ndarray, history: Iterable[Assignment]
) -> Dataset:
    skipped, notes = listing.unreadable + listing.unlabelled, list(listing.notes)
    class_of = name_classes(listing, source, notes)
    ignored = _split_without_known_class(listing.samples, class_of, source)
    skipped += [Skipped(s.name, "no class of its split is in training") for s in listing.samples if s.split in ignored]
    kept = [place for place, sample in enumerate(listing.samples) if sample.split not in ignored]
    classes = sorted({class_of[listing.samples[place].label] for place in kept}, key=natural_order)
    if len(classes) < 2:
        advice = " ".join(filter(None, [*notes, pattern_advice(source.images)]))
        raise InputError(
            f"{source.location} has only the class {classes[0]!r}. A classifier needs two or more. {advice}".strip()
        )

    number = {name: label for label, name in enumerate(classes)}
    digests, sizes = records["digest"].tolist(), records["size"].tolist()
    unsorted = {}
    for place in kept:
        sample = listing.samples[place]
        label = number[class_of[sample.label]]
        unsorted[place] = Item(digests[place], label, sample.name, sample.blob, tuple(sizes[place]))
    order = sorted(unsorted, key=unsorted.__getitem__)
    items, samples = [unsorted[place] for place in order], [listing.samples[place] for place in order]

    if source.settings.resplit:
        samples = [sample._replace(split=None) for sample in samples]

    near, turned, alike = _compare(items, records, order, source) if source.settings.near_copies else ([], [], [])
    identical = list(equal_pairs(item.digest for item in items))
    groups = list(equal_pairs(sample.group for sample in samples))
    ties = Ties.of(len(items), identical + near, groups)
    division, leak = Division(items, samples, ties, source), None
    if not source.as_first_release:
        siblings = list(equal_pairs(originals(samples))) if source.settings.near_copies else []
        if siblings:
            first, second = (items[place].name for place in siblings[0])
            notes.append(f"Augmented copies, such as {first} and {second}, stay in one split.")
        # The further ties change the splits only if these part them, so that data without a leak keeps its splits.
        if (kin := [*leaks.subject_pairs(samples), *siblings]) or turned or groups:
            ties = Ties.of(len(items), identical + near + turned, groups + kin)
            if pair := division.parts(ties):
                leak = (items[pair[0]].name, items[pair[1]].name)
                division = Division(items, samples, ties, source, separates_groups=True)
    items = [item._replace(cluster=cluster) for item, cluster in zip(items, ties.clusters, strict=True)]
    moved: tuple[Move, ...] = ()
    if earlier := recall(marks([item.digest for item in items]), Rules.of(source.settings), history):
        division = division.keeping(earlier, ties)
        moved = division.moved()
        notes += division.notes_on(moved)
    splits = division.splits
    if untrained := [name for label, name in enumerate(classes) if label not in division.trained]:
        notes.append(
            f"The given training split has no image of {some(untrained)}, so their images will count as errors."
        )

    def labelled(places: Iterable[int]) -> tuple[tuple[str, str], ...]:
        return tuple(sorted((items[place].name, classes[items[place].label]) for place in places))

    conflicts = [same for same in leaks.sets(len(items), identical) if len({items[place].label for place in same}) > 1]
    findings = Findings(
        copies=tuple(sorted(tuple(sorted(items[place].name for place in same)) for same in ties.copy_sets)),
        conflicts=tuple(sorted(map(labelled, conflicts))),
        look_alikes=tuple(sorted(labelled(pair) for pair in alike if items[pair[0]].digest != items[pair[1]].digest)),
        notes=(*notes, *division.notes),
        dependent_tests=len(division.dependent),
        mended_leak=leak,
        moved=moved,
        corrections=tuple(listing.corrections),
    )
    dataset = Dataset(
        classes=tuple(classes),
        items={
            name: tuple(item for item, split in zip(items, splits, strict=True) if split == name) for name in SPLITS
        },
        skipped=tuple(sorted(skipped + division.skipped + division.dependent)),
        synthetic=source.settings.path is None,
        location=source.location,
        layout=layout,
        given_splits=tuple(split for split in SPLITS if split in division.given),
        findings=findings,
        assignment=division.assignment(),
        folds=Folds(tuple(items[place] for place in division.fold_of), np.array([*division.fold_of.values()]), 0)
        if division.fold_of
        else None,
    )
    return dataset.fold(0)


def _split_without_known_class(samples: Sequence[Sample], class_of: dict[str, str], source: Source) -> set[str]:
    """Competitions ship their unlabelled test images under a placeholder such as `unknown`."""
    classes = defaultdict(set)
    for split, label in {(sample.split or TRAIN, sample.label) for sample in samples}:
        classes[split].add(class_of[label])
    if TRAIN not in classes:
        raise InputError(f"{source.location} has no training images, only {some(sorted(classes))}. Add a train split.")
    foreign = {split for split, names in classes.items() if names.isdisjoint(classes[TRAIN])}
    for split in foreign:
        if len(classes[split]) > 1:
            raise InputError(
                f"In {source.location}, the {split} classes ({some(sorted(classes[split]), 3)}) are none of the "
                f"training classes ({some(sorted(classes[TRAIN]), 3)}). Name them alike in every split."
            )
    return foreign


def _compare(items: Sequence[Item], records: np.ndarray, order: list[int], source: Source) -> list[list[copies.Pair]]:
    """The near-copies, the turned copies and the look-alikes."""
    labels = np.array([item.label for item in items])
    content = content_digest(b"".join(item.digest for item in items) + labels.tobytes()).hex()

    def make() -> bytes:
        images = records[order]
        searches = (copies.near_copies, copies.turned_copies, copies.look_alikes)
        return json.dumps([search(images, labels) for search in searches]).encode()

    path = source.cache.path("copies", (content, DECODER, copies.METHOD))
    return json.loads(source.cache.fetch_bytes(path, make, source.progress, "compare the images"))
