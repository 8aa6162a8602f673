"""Runs a model on images: in a worker while this process decodes them, or here if it is an ONNX file."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from sweeps.executors.base import Worker
from trainer.data.images.decode import Picture, UnreadableImage
from trainer.data.storage.files import Blob, content_digest
from trainer.data.threads import DECODE_THREADS
from trainer.errors import InputError
from trainer.export.model_files import REFERENCE_FILE, Answer, StoredModel, format_of
from trainer.progress import Progress

if TYPE_CHECKING:  # They take longer to import than an ONNX file takes to run.
    from trainer.data.dataset import Item
    from trainer.worker.protocol import Job, ModelJob

READ_AHEAD_BYTES = 192 * 2**20
"""The worker takes seconds to load, and this much is decoded in that time."""
MOST_READ_AHEAD = 10_000
CANNOT_TELL = (
    f"the model has no {REFERENCE_FILE} of its own. Put that file beside it; a model that was saved without one "
    "gets it from a new sweep."
)


class Scored(NamedTuple):
    places: list[int]
    """Which of the images these are."""
    digests: list[bytes]
    logits: np.ndarray
    familiar: list[bool | None]


def run_task(worker: Worker, task: str, job: ModelJob, progress: Progress) -> Any:
    return worker.run(task, cast("Job", job), progress)


def _opened(worker: Worker, model: StoredModel, progress: Progress) -> tuple[int, Callable[[list[np.ndarray]], Answer]]:
    """How many images to give it at once, and how."""
    if format_of(model.members[0].file) == "onnx":
        from trainer.serving import Predictor

        predictor = Predictor(model.path)
        return predictor.batch_size, predictor.answer
    from trainer.worker.protocol import ModelJob

    size = run_task(worker, "load", ModelJob(model.path), progress)
    return size, lambda pixels: run_task(worker, "answer", ModelJob(model.path, pixels), progress)


def score_images(
    worker: Worker, model: StoredModel, images: Sequence[Blob], faults: dict[int, str], progress: Progress
) -> Iterator[Scored]:
    """In order, a batch at a time. `faults` gets the place of each image that cannot be read, with the reason."""
    views = [member.view for member in model.members]

    def read(place: int) -> tuple[int, bytes, list[np.ndarray]] | None:
        try:
            picture = Picture(data := images[place].read_image())
            return place, content_digest(data), [picture.pixels(view) for view in views]
        except UnreadableImage as error:
            faults[place] = str(error)
            return None

    pool = ThreadPoolExecutor(DECODE_THREADS)
    to_start = (pool.submit(read, place) for place in range(len(images)))
    window = min(READ_AHEAD_BYTES // sum(3 * view.size**2 for view in views) + 1, MOST_READ_AHEAD)
    started = deque(islice(to_start, window))

    def readable() -> Iterator[tuple[int, bytes, list[np.ndarray]]]:
        while started:
            started.extend(islice(to_start, 1))
            if image := started.popleft().result():
                yield image

    try:
        progress("Loading the model", 0, 1)
        (size, answer_to), ready = _opened(worker, model, progress), readable()
        progress("Images", 0, len(images))
        while batch := list(islice(ready, size)):
            places, digests, pixels = map(list, zip(*batch, strict=True))
            answer = answer_to([np.stack(view) for view in zip(*pixels, strict=True)])
            if not np.isfinite(answer.logits).all():
                raise InputError(f"{model.path} gives scores that are not numbers. Restore it, or train it again.")
            yield Scored(places, digests, answer.logits, answer.familiar)
            progress("Images", places[-1] + 1, len(images))
    finally:
        pool.shutdown(cancel_futures=True)


def score_items(worker: Worker, model: StoredModel, items: Sequence[Item], progress: Progress) -> Iterator[Scored]:
    """For images that have been scanned, so that one which cannot be read is an error."""
    faults: dict[int, str] = {}
    yield from score_images(worker, model, [item.blob for item in items], faults, progress)
    for place, reason in faults.items():
        raise InputError(f"{items[place].name} changed after the data was scanned ({reason}). Run the command again.")
