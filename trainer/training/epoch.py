"""One pass over a split. The host only queues work, and hears from the device now and then."""

import math
import time
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

import numpy as np

from trainer.backend import backend
from trainer.backend.base import Tensor
from trainer.config.inputs import InputSettings
from trainer.inputs.augment import Augmentation
from trainer.inputs.chunks import in_batches
from trainer.inputs.feeds import Feed
from trainer.inputs.targets import Targets
from trainer.inputs.transfer import flattened, in_groups
from trainer.randomness import generator
from trainer.training.step import Step

SECONDS_BETWEEN_CHECKS = 0.5
MOST_STACKED_BYTES = 2**24
MOST_STACKED_BATCHES = 512


class Diverged(Exception):
    pass


def epoch_batches(images: int, batch_size: int, seed: int, epoch: int) -> list[np.ndarray]:
    batches = in_batches(generator(seed, "order", epoch).permutation(images), batch_size)
    if len(batches) > 1 and len(batches[-1]) == 1 < batch_size:
        # Alone, an image would give batch norm no statistics to speak of.
        batches[-2:] = [np.concatenate(batches[-2:])]
    return batches


def in_parts(batch: np.ndarray, sizes: InputSettings) -> list[np.ndarray]:
    """Of equal size, so that batch norm never sees a small remainder."""
    return np.array_split(batch, math.ceil(len(batch) / sizes.images_at_once)) if sizes.accumulates else [batch]


def _stacks(batches: Sequence[np.ndarray], feed: Feed, step: Step) -> list[np.ndarray]:
    """Neighbours of one size, as many as the step takes in one call."""
    batch_bytes = len(batches[0]) * (feed.row_bytes + 4 * step.classes)
    most = min(max(MOST_STACKED_BYTES // batch_bytes, 1), MOST_STACKED_BATCHES) if step.takes_many else 1
    return [stack for _, alike in groupby(batches, len) for stack in in_batches(np.array(list(alike)), most)]


class _Checks:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def is_due(self) -> bool:
        if is_due := time.monotonic() - self._last >= SECONDS_BETWEEN_CHECKS:
            self._last = time.monotonic()
        return is_due


class TrainingPass:
    """Making it has the frozen layers run, if their output is kept. Iterating it trains, a call at a time."""

    def __init__(
        self,
        step: Step,
        feed: Feed,
        targets: Targets,
        augmentation: Augmentation,
        batches: Sequence[Sequence[np.ndarray]],
        rates: np.ndarray,
        validation: Sequence[np.ndarray],
    ) -> None:
        self._step, self._epoch = step, augmentation.epoch
        self._stacks = _stacks([part for parts in batches for part in parts], feed, step)
        self._shapes = [[stack.shape for stack in stacks] for stacks in (self._stacks, _stacks(validation, feed, step))]
        self._batch_ends = set(accumulate(map(len, batches)))
        self._inputs = feed.read(self._stacks, augmentation)
        table = step.begin_epoch(targets.of(flattened(self._stacks), augmentation), batches, rates)
        self._tables = in_groups(table, self._stacks)
        self._misses: list[Tensor] = []

    def __iter__(self) -> Iterator[int]:
        """The images queued so far."""
        checks, parts, images = _Checks(), 0, 0
        for stack, inputs, table in zip(self._stacks, self._inputs, self._tables, strict=True):
            if not parts:
                self._step.prepare(tuple(inputs.shape)[2:], *self._shapes)
            parts, images = parts + len(stack), images + stack.size
            self._misses.append(self._step.train(inputs, table, ends_batch=parts in self._batch_ends))
            if checks.is_due():  # It also keeps the host from running far ahead of the device.
                self.totals()
            yield images

    def enter_misses(self, misses: np.ndarray) -> None:
        """In the places of the images that it has trained on."""
        misses[flattened(self._stacks)] = flattened(backend.download(self._misses))

    def totals(self) -> tuple[float, float]:
        loss, hits = self._step.totals()
        if not math.isfinite(loss):
            raise Diverged(f"the training loss is {loss} in epoch {self._epoch}")
        return loss, hits


def validation_logits(step: Step, feed: Feed, images: int, at_once: int) -> Iterator[np.ndarray]:
    """In order, many batches' at a time."""
    stacks, checks = _stacks(in_batches(np.arange(images), at_once), feed, step), _Checks()
    waiting: list[Tensor] = []
    rows = 0
    for stack, inputs in zip(stacks, feed.read(stacks), strict=True):
        waiting.append(step.logits(inputs))
        rows += stack.size
        if stack is stacks[-1] or 4 * rows * step.classes >= MOST_STACKED_BYTES or checks.is_due():
            yield np.concatenate([logits.reshape(-1, step.classes) for logits in backend.download(waiting)])
            waiting, rows = [], 0
