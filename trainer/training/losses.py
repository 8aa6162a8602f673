"""What training minimises. Validation is always scored by plain cross-entropy, so that trials compare."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from keras import ops

from trainer.backend import Spec, backend
from trainer.backend.base import Tensor
from trainer.config.training import TrainSettings
from trainer.data.dataset import Dataset
from trainer.own_code.functions import BY_CONTENT, OwnFunction

Loss = Callable[[Tensor, Tensor], Tensor]
"""Of each image, from its targets and logits. The targets of an image add up to its weight."""

_LEAST_DOUBT = 1e-7
"""At 0, a power below 1 has no gradient."""


def _focal(gamma: float, targets: Tensor, logits: Tensor) -> Tensor:
    logarithms = ops.log_softmax(logits)
    doubts = ops.maximum(-ops.expm1(logarithms), _LEAST_DOUBT)
    return -ops.sum(targets * ops.power(doubts, gamma) * logarithms, axis=1)


def _own(function: OwnFunction, classes: Sequence[str], targets: Tensor, logits: Tensor) -> Tensor:
    weights = ops.sum(targets, axis=1)
    losses = function(targets / weights[:, None], logits, classes=classes)
    with function.blamed():
        if len(shape := ops.convert_to_tensor(losses).shape) != 1:
            raise function.unusable(f"it returned {'one number' if not len(shape) else f'the shape {tuple(shape)}'}")
        return weights * ops.cast(losses, "float32")


def build_loss(settings: TrainSettings, classes: Sequence[str]) -> Loss:
    if settings.loss == "cross_entropy":
        return partial(ops.categorical_crossentropy, from_logits=True)
    if settings.loss == "focal":
        return partial(_focal, settings.focal_gamma)
    return partial(_own, BY_CONTENT[settings.loss], classes)


def with_teacher(loss: Tensor, taught: Tensor, logits: Tensor, settings: TrainSettings) -> Tensor:
    """A batch's. The squared temperature keeps the teacher's gradients on the scale of the labels'."""
    weight, temperature = settings.teacher_weight, settings.teacher_temperature
    soft = -ops.mean(ops.sum(taught * ops.log_softmax(logits / temperature), axis=1))
    return (1 - weight) * loss + weight * temperature**2 * soft


def check_loss(function: OwnFunction, dataset: Dataset) -> None:
    """Compiled and derived, as the step will."""
    classes = len(dataset.classes)
    images, spec = 4 if classes == 3 else 3, Spec((None, classes), "float32")

    def derived(targets: Tensor, logits: Tensor) -> list[Tensor]:
        loss = partial(_own, function, dataset.classes, targets)
        return [loss(logits), *backend.gradients_by_inputs(lambda own: ops.sum(loss(own[0])), [logits])]

    targets = (np.arange(images)[:, None] % classes == np.arange(classes)).astype(np.float32)
    logits = np.random.default_rng(0).standard_normal((images, classes), np.float32) - targets
    with function.blamed():
        run = backend.compile(derived, [spec, spec])
        losses, gradients = backend.download(run(backend.upload(targets), backend.upload(logits)))
    if not (np.isfinite(losses).all() and np.isfinite(gradients).all()):
        raise function.unusable("it gives values or gradients that are not finite. Logits may be negative")
    if not gradients.any():
        raise function.unusable("it has no gradient by the logits, so nothing would be learnt")
