"""Divides a data set's images into splits and folds."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from trainer.data import copies, leaks
from trainer.data.dataset import Item, Move
from trainer.data.images.held_out_views import lacks_second_images
from trainer.data.leaks import Splits, Ties
from trainer.data.listing import TEST, TRAIN, VALIDATION, Sample, Source
from trainer.data.splitting.assignment import (
    HELD_OUT,
    INSIDE,
    NO_FOLD,
    OUTSIDE,
    OUTSIDE_GIVEN,
    UNKNOWN,
    Assignment,
    Rules,
)
from trainer.data.splitting.quotas import Bundle, assign, deal
from trainer.data.splitting.staying import Earlier, fold_name, with_folds, with_splits
from trainer.errors import InputError
from trainer.export.model_files import marks
from trainer.text import some


class Division:
    """The given splits without their leaks, the missing splits, and the folds."""

    def __init__(
        self,
        items: Sequence[Item],
        samples: Sequence[Sample],
        ties: Ties,
        source: Source,
        separates_groups: bool = False,
        earlier: Earlier | None = None,
        drained: Collection[str] = (),
    ) -> None:
        self._separates_groups, self._earlier, self._made = separates_groups, earlier, list[str]()
        self._drained = drained
        self._items, self._samples, self._ties, self._source = items, samples, ties, source
        self.splits: Splits = [sample.split or TRAIN for sample in samples]
        self.notes: list[str] = []
        splits = self.splits
        self.skipped = leaks.stop_leaks(items, ties.copy_sets, splits, "a copy of")
        if separates_groups and (parted := leaks.separate_groups(items, ties, splits, source)):
            self.skipped += parted
            self.notes.append(
                f"The given splits part groups or augmented copies, so {len(parted):,} images are left out. "
                "data.resplit=true makes new splits of all images."
            )
        self._trains = [split and split == TRAIN for split in splits]
        self.trained = {item.label for item, split in zip(items, splits, strict=True) if split == TRAIN}
        self.dependent = leaks.separate_test(items, ties, splits, source)
        if self.dependent and TEST not in splits:
            self.notes.append(
                "The given test split is left out, since none of its images is independent of validation."
            )
        self.given = {sample.split for sample, split in zip(samples, splits, strict=True) if split}
        self._make_missing_splits()
        self._dealt = list(splits)
        self.dependent += leaks.separate_test(items, ties, splits, source)  # A made split may take part of a group.
        self.fold_of = self._make_folds()
        if not earlier:
            self._refuse_if_too_few()

    def keeping(self, earlier: Earlier, ties: Ties) -> "Division":
        """The same, but with each image in the split that it has had."""
        own = self._items, self._samples, ties, self._source, self._separates_groups, earlier
        kept = Division(*own)
        if drained := [split for split in self._made if 2 * kept.splits.count(split) < self.splits.count(split)]:
            kept = Division(*own, drained)
        if TRAIN not in kept.splits or kept._lacks_validation or kept._lacks_folds:
            raise InputError(
                f"The images in {self._source.location} keep the splits that they had in output.dir, which leaves too "
                f"few to {'validate' if TRAIN in kept.splits else 'train'} on. Add images, or {self._how_to_resplit}."
            )
        return kept

    def assignment(self) -> Assignment:
        places = [place for place, split in enumerate(self._dealt) if split]
        splits = np.array([self._dealt[place] for place in places])
        sides = [np.where(splits == own, INSIDE, OUTSIDE_GIVEN if own in self.given else OUTSIDE) for own in HELD_OUT]
        folds = np.array([self.fold_of.get(place, NO_FOLD) for place in places])
        images = marks([self._items[place].digest for place in places])
        return Assignment.of(Rules.of(self._source.settings), images, np.stack(sides, 1), folds)

    def moved(self) -> tuple[Move, ...]:
        assert self._earlier
        before = self._earlier.names(has_folds=bool(self.fold_of))
        after = (fold_name(self.fold_of[n]) if n in self.fold_of else split for n, split in enumerate(self.splits))
        sides = zip(self._items, before, after, strict=True)
        return tuple(sorted(Move(item.name, old, new) for item, old, new in sides if old and new and old != new))

    def notes_on(self, moved: Sequence[Move]) -> list[str]:
        """What follows from the images' earlier splits."""
        assert self._earlier
        notes, makes = [], self._made or self.fold_of
        is_new = (self._earlier.sides == UNKNOWN).all(1)
        if makes and self._earlier.had_other_rules.any():
            notes.append(
                "output.dir has split these images under other settings, so earlier models may have trained on what "
                "is now held out. `compare` takes care of that."
            )
        elif makes and (new := sum(split is not None for split in np.array(self.splits, object)[is_new])):
            notes.append(f"New images: {new:,}. The others keep the splits that they had in output.dir.")
        if moved:
            examples = some((f"{path} ({before} to {after})" for path, before, after in moved), 3)
            causes = "the splits that the data brings, or " * bool(self.given & {*HELD_OUT} or self._drained)
            notes.append(
                f"Changed their split, by {causes}copies or groups that join two splits: {len(moved):,}, such as "
                f"{examples}. --json lists them as moved."
            )
        trained = {item.label for item, split in zip(self._items, self.splits, strict=True) if split == TRAIN}
        if stranded := [item.name for item in self._items if item.label in self.trained and item.label not in trained]:
            notes.append(
                f"A class has only held-out images left, which will count as errors: {some(stranded, 3)}. "
                f"Add images of it, or {self._how_to_resplit}."
            )
        if TEST in self._made and TEST not in self.splits and self._drained:
            notes.append(f"No test image is left. Add images, or {self._how_to_resplit}.")
        return notes

    @property
    def _how_to_resplit(self) -> str:
        return f"set data.seed={self._source.settings.seed + 1} for new splits"

    def parts(self, ties: Ties) -> copies.Pair | None:
        """Two images that these ties join, and that the given splits, the made ones or the folds part."""
        given = None if self.fold_of else leaks.parted(ties.clusters, self._trains)
        return given or leaks.parted(ties.clusters, [self.fold_of.get(n, split) for n, split in enumerate(self.splits)])

    def _make_missing_splits(self) -> None:
        settings, splits = self._source.settings, self.splits
        val_fraction = 0 if VALIDATION in splits or settings.folds else settings.val_fraction
        test_fraction = 0 if TEST in splits else settings.test_fraction
        if val_fraction + test_fraction >= 1:
            raise InputError("data.val_fraction and data.test_fraction leave nothing to train on. Lower them.")
        if not val_fraction and not test_fraction:
            return
        pool = [place for place, split in enumerate(splits) if split == TRAIN]
        bundles, bundle_of = self._bundles(pool)
        self._made = [split for split, share in zip(HELD_OUT, (val_fraction, test_fraction), strict=True) if share]
        if self._earlier:
            sides = self._earlier.sides[pool]
            bundles = with_splits(bundles, bundle_of, sides, self._made, self._drained, settings.seed)
        made = assign(bundles, val_fraction, test_fraction, settings.seed)
        for place, bundle in zip(pool, bundle_of, strict=True):
            splits[place] = made[bundle]

    @property
    def _lacks_validation(self) -> bool:
        trained = (item.label for item, split in zip(self._items, self.splits, strict=True) if split == TRAIN)
        return not (VALIDATION in self.splits or self.fold_of or lacks_second_images(trained, self._source))

    @property
    def _lacks_folds(self) -> bool:
        return len(set(self.fold_of.values()) - {-1}) < (self._source.settings.folds or 0)

    def _refuse_if_too_few(self) -> None:
        if self._lacks_folds:
            count = self._source.settings.folds
            raise InputError(f"{self._source.location} has too few images or groups for data.folds={count}. Lower it.")
        if self._lacks_validation:
            raise InputError(
                f"{self._source.location} leaves no image for validation: no class has two images that are neither "
                "copies nor in one group. Add images, or set data.near_copies=false or data.group_column=none."
            )

    def _make_folds(self) -> dict[int, int]:
        if not (count := self._source.settings.folds):
            return {}
        pool = [place for place, split in enumerate(self.splits) if split in (TRAIN, VALIDATION)]
        bundles, bundle_of = self._bundles(pool)
        if self._earlier:
            bundles = with_folds(bundles, bundle_of, self._earlier.folds[pool])
        dealt = deal(bundles, count, self._source.settings.seed)
        return {place: dealt[bundle] for place, bundle in zip(pool, bundle_of, strict=True)}

    def _bundles(self, pool: list[int]) -> tuple[list[Bundle], list[int]]:
        """The bundles of these images, and which one each is in."""
        items, samples, roots = self._items, self._samples, self._ties.clusters
        counts: dict[int, dict[int, int]] = defaultdict(dict)
        for place in pool:
            labels, label = counts[roots[place]], items[place].label
            labels[label] = labels.get(label, 0) + 1
        # A group queues by its name, which stays the same when it gains images.
        gone = {skipped.path for skipped in self.dependent}
        firsts = {roots[place]: place for place in reversed(pool)}
        heads = (firsts[root] if items[root].name in gone else root for root in counts)
        keys = ((samples[head].group or "").encode() or items[head].digest for head in heads)
        bundles = list(map(Bundle, keys, counts.values()))
        number = {root: index for index, root in enumerate(counts)}
        return bundles, [number[roots[place]] for place in pool]
