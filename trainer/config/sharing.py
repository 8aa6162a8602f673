"""Which trials share which work. Cache keys, warm workers, the order of a grid and estimates all follow from here.

Each function gives the settings that decide one kind of work, under their keys. Trials that agree in them share it.
"""

from collections.abc import Hashable
from typing import NamedTuple

from trainer.config.optimizers import OptimizerSettings
from trainer.config.settings import Settings
from trainer.data.listing import TRAIN
from trainer.models.settings import ARCHITECTURE_FIELDS

Key = tuple[tuple[str, Hashable], ...]


class FeatureSpec(NamedTuple):
    """What may be cached of an image: the output of the backbone's first blocks. Without any, that is its pixels."""

    blocks: int
    pooled: bool = False
    """Averaged over its positions, which leaves far less to keep."""
    depths: int = 1
    """If pooled: of how many blocks."""
    side: int | None = None
    """What the model resizes the pixels to first."""

    @property
    def at_any_side(self) -> "FeatureSpec":
        """What a trace depends on: resized pixels are no longer bytes."""
        return self._replace(side=self.side and 1)


class Partition(NamedTuple):
    features: FeatureSpec
    trained_from: int
    """The first block that trains. Any between the features and this one run in the step, and do not change."""


def pooled_blocks(depths: int, blocks: int) -> list[int]:
    """After how many blocks a head pools, in rising order: evenly from the middle to the end, as far as they differ."""
    return sorted({blocks - blocks * step // (2 * max(depths - 1, 1)) for step in range(depths)})


def pooled(settings: Settings, blocks: int) -> FeatureSpec:
    """What a pooling head needs of a wholly frozen backbone."""
    return FeatureSpec(blocks, True, settings.depths, settings.resized_to)


def pooled_part(settings: Settings) -> Settings | None:
    """The part of a model whose backbones are wholly frozen under a pooling head. Its features come last."""
    if settings.blends:
        return settings.frozen_part
    return settings if settings.freeze.depth == 1 and settings.head.starts_with_average else None


def partition(settings: Settings, cut: int, blocks: int) -> Partition:
    """With the first `cut` of a backbone's `blocks` frozen."""
    if cut == blocks and settings.head.starts_with_average:
        return Partition(pooled(settings, blocks), cut)
    return Partition(FeatureSpec(min(cut, *pooled_blocks(settings.depths, blocks)), side=settings.resized_to), cut)


def network(settings: Settings) -> Key:
    """The first backbone in a worker's memory. It serves at every side."""
    is_drawn = settings.backbone.weights == "random" or settings.backbone.factory
    return (
        ("backbone", settings.backbone.model_copy(update={"resolution": None, "joined": None})),
        ("train.precision", settings.train.precision),
        ("seed", settings.seed if is_drawn else 0),
    )


def _traced(optimizer: OptimizerSettings) -> OptimizerSettings:
    """The values that enter a step as data, or that a variable holds, are made alike."""
    rates = {"lr": 1, "lr_scaling": "none", "reference_batch_size": 1, "layer_decay": 1}
    switches = {"weight_decay": float(optimizer.weight_decay > 0), "ema": optimizer.ema and 0.5}
    return optimizer.model_copy(update=rates | switches)


def step(settings: Settings) -> Key:
    """The compiled step, for one network and partition."""
    return (
        ("freeze", settings.freeze.batch_norm),
        ("head", settings.built_head),
        ("optimizer.name", _traced(settings.optimizer)),
        ("train.loss", (settings.train.loss, settings.train.loss == "focal" and settings.train.focal_gamma)),
        ("train.teacher_weight", settings.train.teacher and settings.train.teacher_weight),
        ("train.teacher_temperature", settings.train.teacher and settings.train.teacher_temperature),
        ("train.xla", settings.train.xla),
        ("train.profile", settings.train.profile),
        ("train.skip_learned", settings.train.skip_learned > 0),
        ("input.micro_batch_size", settings.input.accumulates),
    )


def shape(settings: Settings) -> Hashable:
    """All that decides the size and the latency of the saved model, for a given number of classes."""
    fields = {"factory", *ARCHITECTURE_FIELDS}
    backbones = tuple((*own.backbone.model_dump(include=fields).values(), own.side) for own in settings.members)
    return backbones, settings.resolution, settings.built_head.model_copy(update={"dropout": 0})


def is_augmented(settings: Settings, split: str) -> bool:
    return split == TRAIN and settings.augment.changes_pixels


def pixels(settings: Settings, split: str) -> Key:
    """A split's resized images."""
    return (
        ("input.resolution", settings.resolution),
        ("input.resize", settings.input.resize),
        ("input.crop_fraction", settings.input.crop_fraction),
        ("augment.random_crop", split == TRAIN and settings.augment.random_crop),
    )


def features(settings: Settings, split: str, epoch: int) -> Key:
    """A split's features in an epoch, for one network and `FeatureSpec`."""
    augmented = is_augmented(settings, split)
    return (
        *pixels(settings, split),
        ("backbone.resolution", settings.resized_to),
        ("augment", settings.augment.model_copy(update={"label_smoothing": 0.0}) if augmented else None),
        ("seed", (settings.seed, epoch) if augmented else None),
        ("input.micro_batch_size", settings.input.micro_batch_size),
    )


def feature_copies(settings: Settings, split: str) -> int:
    """How many sets of a split's features a trial reads. A cache that holds only some evicts each before its reuse."""
    epochs = settings.views if settings.solves else settings.train.epochs
    return epochs * (settings.data.folds or 1) if is_augmented(settings, split) else 1


def affinity(settings: Settings) -> Hashable:
    """Trials that agree in this are best run by one worker, or else on one node."""
    return network(settings), settings.freeze.depth, features(settings, TRAIN, 1)


def _keys_by_cost() -> list[str]:
    """A key that several kinds of work name matters to the earlier ones only now and then."""
    settings = Settings()
    names = [name for name, _ in (*network(settings), *step(settings), *features(settings, TRAIN, 1))]
    return [name for place, name in enumerate(names) if name not in names[place + 1 :]]


_KEYS_BY_COST = _keys_by_cost()


def rank(key: str) -> int:
    """Lower where a change of this setting or group means costlier work, so a grid changes it less often."""
    places = (place for place, name in enumerate(_KEYS_BY_COST) if key in (name, name.partition(".")[0]))
    within = (place for place, name in enumerate(_KEYS_BY_COST) if key.startswith(f"{name}."))
    return min([*places, *within], default=len(_KEYS_BY_COST))
