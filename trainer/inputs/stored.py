"""The pooled features of all of a model's backbones as rows on the host, for a head that is solved."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from trainer.cache.store import Cache
from trainer.config.inputs import AugmentSettings
from trainer.config.sharing import pooled
from trainer.data.listing import TRAIN
from trainer.inputs.augment import Augmentation
from trainer.inputs.feeds import Feed
from trainer.inputs.residency import DeviceCache
from trainer.inputs.transfer import Take
from trainer.models.network import Classifier
from trainer.progress import Progress
from trainer.worker.protocol import Job


class StoredFeatures:
    """Each backbone's lie on the disk by themselves, in `scratch` if the job's cache does not take them."""

    def __init__(
        self, job: Job, classifier: Classifier, on_device: DeviceCache, scratch: Cache, progress: Progress
    ) -> None:
        self._job, self._classifier = job, classifier
        self._on_device, self._scratch, self._progress = on_device, scratch, progress
        self._feeds, self._view = cache(self._open_feeds), cache(self._open_view)

    def _open_feeds(self, split: str, is_augmented: bool) -> list[Feed]:
        job, feeds = self._job, []
        if is_augmented and split != TRAIN:  # Only a training split is augmented.
            items = job.dataset.items | {TRAIN: job.dataset.items[split]}
            job, split = replace(job, dataset=replace(job.dataset, items=items, folds=None)), TRAIN
        for member, network in zip(job.settings.members, self._classifier.networks, strict=True):
            own = replace(
                job, settings=member if is_augmented else member.model_copy(update={"augment": AugmentSettings()})
            )
            spec = pooled(member, network.blocks)
            feeds.append(Feed(own, split, network, spec, self._on_device, self._progress, self._scratch))
        return feeds

    def _open_view(self, split: str, view: int) -> list[Take]:
        """View 0 is the plain image, and any other what that epoch of training would see."""
        augmentation = Augmentation(self._job.settings, self._job.dataset.sizes(split), view) if view else None
        return [feed.from_disk(augmentation) for feed in self._feeds(split, bool(view))]

    def rows(self, splits: Sequence[str], views: int) -> Take:
        """The splits' images in order, each plain and then in its augmented views. This runs the frozen layers."""
        takes = [self._view(split, view) for split in splits for view in range(1 + views)]
        starts = np.cumsum([0, *(self._job.dataset.counts[split] for split in splits)])

        def take(rows: np.ndarray) -> np.ndarray:
            images, view = np.divmod(rows, 1 + views)
            split = np.searchsorted(starts, images, side="right") - 1
            sources, places = split * (1 + views) + view, images - starts[split]
            features = np.empty((len(rows), sum(self._classifier.widths)), np.float32)
            for source in np.unique(sources):
                wanted, column = np.flatnonzero(sources == source), 0
                for part in (member(places[wanted]) for member in takes[source]):
                    features[wanted, column : (column := column + part.shape[1])] = part
            return features

        return take

    @property
    def augmented(self) -> Feed:
        return self._feeds(TRAIN, True)[0]

    @property
    def frozen_images_per_second(self) -> float | None:
        """Of the one backbone that ran. That of several would describe none."""
        rates = [rate for feed in self._feeds(TRAIN, False) if (rate := feed.frozen_images_per_second)]
        return rates[0] if len(rates) == 1 else None
