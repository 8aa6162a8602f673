"""Splits for a model that starts from a saved one, which has been trained on some images and chosen by others.

No image that it was trained on is held out. Those that only chose it may choose again, but are never tested on.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trainer.data.dataset import Dataset, Folds, Item
from trainer.data.listing import SPLITS, TEST, TRAIN, VALIDATION, Skipped
from trainer.errors import InputError
from trainer.export.model_files import marks
from trainer.export.seen import Seen
from trainer.text import some

_MEND = "Add images that it has not seen, or start from a model that had a validation split."


class _Division:
    def __init__(self, dataset: Dataset, seen: Seen) -> None:
        self._dataset = dataset
        placed = sorted(
            ((item, split) for split in SPLITS for item in dataset.items[split]), key=lambda own: own[0][:3]
        )
        self.items, self.before = [item for item, _ in placed], np.array([split for _, split in placed], object)
        self.splits = self.before.copy()
        self._clusters, found = dataset.clusters(self.items), marks([item.digest for item in self.items])
        self._is_trained, self._is_chosen = np.isin(found, seen.train), np.isin(found, seen.validation)
        # With folds, any image but those of the test split is validated at some time.
        is_held_out = (self.before != TRAIN) | bool(dataset.folds)
        self.trained = self._with_kin(self._is_trained & is_held_out) & is_held_out
        chosen = self._with_kin(self._is_chosen & (self.before == TEST)) & (self.before == TEST)
        self.splits[chosen], self.splits[self.trained] = VALIDATION, TRAIN
        if dataset.folds:
            self.splits[self.before != TEST] = self.before[self.before != TEST]
        self.splits[np.isin(self.before, dataset.given_splits) & (self.splits != self.before)] = None

    def _with_kin(self, images: np.ndarray) -> np.ndarray:
        return np.isin(self._clusters, self._clusters[images])

    def refill_validation(self) -> None:
        """A class that has lost over half of it takes unseen training images, then up to half of its test images."""
        labels = np.array([item.label for item in self.items])

        def counts(splits: np.ndarray, split: str) -> Counter[int]:
            return Counter(labels[splits == split].tolist())

        had, has = counts(self.before, VALIDATION), counts(self.splits, VALIDATION)
        wanted = {label: count - has[label] for label, count in had.items() if 2 * has[label] < count}
        for source in (TRAIN, *[TEST] * (TEST not in self._dataset.given_splits)):
            spare = {label: count // 2 for label, count in counts(self.splits, source).items()}
            is_free = ~self._with_kin(self._is_trained | (self.splits != source))
            bundles = defaultdict(list)
            for place in np.flatnonzero(is_free).tolist():
                bundles[self._clusters[place]].append(place)
            for places in bundles.values():
                taken = Counter(labels[places].tolist())
                if all(wanted.get(label, 0) > 0 and count <= spare[label] for label, count in taken.items()):
                    self.splits[places] = VALIDATION
                    for label, count in taken.items():
                        wanted[label], spare[label] = wanted[label] - count, spare[label] - count

    def folds(self, before: Folds) -> Folds:
        """Dealt anew if one would be empty."""
        count, places = int(before.of_item.max()) + 1, np.flatnonzero(np.isin(self.splits, (TRAIN, VALIDATION)))
        known = {item[:3]: fold for item, fold in zip(before.pool, before.of_item.tolist(), strict=True)}
        pool, clusters = tuple(self.items[place] for place in places), self._clusters[places]
        folds = np.array([known.get(item[:3], cluster % count) for item, cluster in zip(pool, clusters, strict=True)])
        folds[self.trained[places]] = -1
        if len(set(folds[folds >= 0].tolist())) < count:
            folds[folds >= 0] = np.unique(clusters[folds >= 0], return_inverse=True)[1] % count
        if folds.max() + 1 < count:
            raise InputError(f"The model in backbone.weights has seen too many images for data.folds={count}. {_MEND}")
        return Folds(pool, folds, 0)

    def notes(self, dataset: Dataset) -> list[str]:
        moves = Counter((old, new) for old, new in zip(self.before, self.splits, strict=True) if old != new)
        told = [f"{count:,} from {old} {f'to {new}' if new else 'left out'}" for (old, new), count in moves.items()]
        if dataset.folds and (barred := int(np.sum(self.trained & (self.before != TEST)))):
            told.append(f"{barred:,} are validated in no fold")
        if not told:
            return []
        notes = [
            f"The model in backbone.weights has seen images that were held out. For this sweep: {', '.join(told)}."
        ]
        for split, before, after in (
            (VALIDATION, self._dataset.validated(), dataset.validated()),
            (TEST, self._dataset.items[TEST], dataset.items[TEST]),
        ):
            if lost := sorted(_labels(before) - _labels(after)):
                names = some([dataset.classes[label] for label in lost])
                notes.append(f"No {split} image is left of {names}, so the {split} scores do not cover them.")
        return notes


def _labels(items: Sequence[Item]) -> set[int]:
    return {item.label for item in items}


def beyond(dataset: Dataset, seen: Seen) -> Dataset:
    """Images move between splits that were made here, and are left out of one that came with the data."""
    division = _Division(dataset, seen)
    folds = dataset.folds and division.folds(dataset.folds)
    if not folds:
        division.refill_validation()
        if VALIDATION not in division.splits:
            raise InputError(
                f"The model in backbone.weights was trained on the images in {dataset.location}, so none is left to "
                f"validate on. {_MEND}"
            )
    placed = list(zip(division.items, division.splits, strict=True))
    left_out = (Skipped(item.name, "the model in backbone.weights has seen it") for item, split in placed if not split)
    own = dataset.assignment.marks
    result = replace(
        dataset,
        items={name: tuple(item for item, split in placed if split == name) for name in SPLITS},
        skipped=tuple(sorted([*dataset.skipped, *left_out])),
        folds=folds,
        assignment=replace(dataset.assignment, seen=Seen(*(np.intersect1d(own, its) for its in vars(seen).values()))),
    ).fold(0)
    return replace(result, findings=replace(result.findings, notes=(*dataset.findings.notes, *division.notes(result))))
