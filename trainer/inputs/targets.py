"""What the loss asks of each training image. Mixup, smoothing and class weights enter the step as data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from trainer.backend.base import Tensor
from trainer.config.class_weights import class_weights
from trainer.config.settings import Settings
from trainer.inputs.augment import Augmentation

TARGET_COLUMNS = 5
"""An image's label and its partner's, the weight of each, and the weight that every class gets."""
MOST_TAUGHT_CLASSES = 32


def taught_classes(classes: int) -> int:
    return min(classes, MOST_TAUGHT_CLASSES)


def taught_columns(classes: int) -> int:
    """Laid out like the `TARGET_COLUMNS`, with the teacher's likeliest classes in the place of each label."""
    return 4 * taught_classes(classes) + 1


class Taught(NamedTuple):
    """A teacher's likeliest classes for each image. What their probabilities leave is spread over all classes."""

    classes: np.ndarray
    shares: np.ndarray


class Targets:
    def __init__(self, settings: Settings, labels: np.ndarray, classes: Sequence[str]) -> None:
        self.labels = labels
        self._smoothing = settings.augment.label_smoothing
        self.class_weights = class_weights(settings.train.class_weights, labels, classes)
        self.taught: Taught | None = None

    def of(self, indices: np.ndarray, augmentation: Augmentation) -> np.ndarray:
        """The `TARGET_COLUMNS`, and then a teacher's."""
        pairs, shares = np.stack([indices, augmentation.partners[indices]]), augmentation.shares[indices]
        labels, classes = self.labels[pairs], len(self.class_weights)
        weights = np.stack([shares, 1 - shares]) * self.class_weights[labels]
        columns = [*labels, *((1 - self._smoothing) * weights), self._smoothing / classes * weights.sum(0)]
        if self.taught:
            soft = weights[..., None] * self.taught.shares[pairs]
            columns += [*self.taught.classes[pairs], *soft, (weights.sum(0) - soft.sum((0, 2))) / classes]
        return np.column_stack(columns).astype(np.float32)


def distributions(targets: Tensor, classes: int) -> Tensor:
    """On the device: each image's distribution over the classes, scaled by the image's weight."""
    own, partner = (
        ops.cast(targets[..., column, None] == ops.arange(classes, dtype="float32"), "float32") for column in (0, 1)
    )
    return own * targets[..., 2, None] + partner * targets[..., 3, None] + targets[..., 4, None]


def taught_distributions(columns: Tensor, classes: int) -> Tensor:
    """Likewise, from one batch's `taught_columns`."""
    named = 2 * taught_classes(classes)
    is_named = ops.cast(columns[:, :named, None] == ops.arange(classes, dtype="float32"), "float32")
    return ops.sum(is_named * columns[:, named:-1, None], 1) + columns[:, -1:]
