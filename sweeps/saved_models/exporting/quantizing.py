"""`export --quantize int8`: has each converted file quantised, and scores it beside the float one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sweeps.cli.display import Display
from sweeps.config.settings import Config
from sweeps.executors.base import Worker
from sweeps.saved_models.finding import original_of, seen_by
from sweeps.saved_models.labelled import ALL
from sweeps.saved_models.own_split import OwnSplit
from sweeps.saved_models.scoring import run_task, score_images
from trainer.data.images.decode import PixelSpec, read_pixels
from trainer.data.listing import TRAIN, VALIDATION, Sample
from trainer.data.threads import in_threads
from trainer.deploy.quantizing import WEIGHTS_ONLY
from trainer.errors import InputError
from trainer.export.model_files import CONVERSIONS, StoredModel, marks, read_model
from trainer.progress import Progress
from trainer.worker.protocol import ModelJob, QuantizingJob

FORMATS = ("onnx", "litert")
CALIBRATION_IMAGES, JUDGING_IMAGES = 100, 200
ALLOWED_POINTS = 1.0
MOST_NEWLY_UNFAMILIAR = 0.05


class Images(NamedTuple):
    """Each split is in the order of its images' hashes, so its first are a fair sample."""

    train: list[Sample]
    validation: list[Sample]
    labels: np.ndarray
    """Of the validation images, as the model numbers its classes."""
    note: str | None


def images_of(model: StoredModel, config: Config, typed: dict[str, Any], display: Display) -> Images:
    data = OwnSplit(original_of(model, config) or model, ALL, config, typed, display)
    known = [sample for sample in data.samples if sample.label in data.labels]
    train, validation = ([sample for sample in known if sample.split == split] for split in (TRAIN, VALIDATION))
    if not (train and validation):
        raise InputError(f"Quantising needs training and validation images of the model's classes in {data.location}.")
    seen, digests = seen_by(model, config), [data.digests[sample.name] for sample in validation]
    note = None
    if seen and np.isin(marks(digests), seen.train).any():
        note = "The model was fitted on validation images too, so its accuracy on them runs high."
    return Images(train, validation, np.array([data.labels[sample.label] for sample in validation]), note)


def _pixels(samples: Sequence[Sample], view: PixelSpec) -> np.ndarray:
    return np.stack([*in_threads(lambda sample: read_pixels(sample.blob.read_image(), view), samples)])


@dataclass(frozen=True)
class Quantizer:
    worker: Worker
    images: Images
    allowed_points: float
    progress: Progress

    def _scored(self, file: Path) -> dict[str, float]:
        blobs, hits, unfamiliar = [sample.blob for sample in self.images.validation], 0, 0
        for batch in score_images(self.worker, read_model(file), blobs, {}, self.progress):
            hits += int((batch.logits.argmax(1) == self.images.labels[batch.places]).sum())
            unfamiliar += batch.familiar.count(False)
        shares = {"accuracy": hits / len(blobs), "unfamiliar": unfamiliar / len(blobs)}
        return shares | run_task(self.worker, "measure", ModelJob(file), self.progress)

    def _one(self, file: Path, calibration: np.ndarray, held_out: np.ndarray) -> dict[str, Any]:
        """The int8 file takes the place of the float one."""
        before, target = self._scored(file), file.with_stem("int8")
        for pixels in (calibration, calibration[:0]):  # The whole split may show a loss that its sample did not.
            job = QuantizingJob(file, (pixels, held_out), target=target)
            form, after = run_task(self.worker, "quantize", job, self.progress), self._scored(target)
            lost = round(100 * (before["accuracy"] - after["accuracy"]), 6)
            tells_familiar = after["unfamiliar"] - before["unfamiliar"] <= MOST_NEWLY_UNFAMILIAR
            if (lost <= self.allowed_points and tells_familiar) or form == WEIGHTS_ONLY:
                break
        if not tells_familiar:
            raise InputError(
                f"In int8, {file.name} takes {after['unfamiliar']:.0%} of the validation images for unfamiliar, so "
                "nothing was exported. Leave out --familiar or --quantize."
            )
        target.replace(file)
        return {"in_int8": form, "images": len(self.images.validation), "float32": before, "int8": after, "lost": lost}

    def __call__(self, staged: Path, formats: Sequence[str]) -> dict[str, dict[str, Any]]:
        """By each file's name in the export."""
        found = {}
        for member in read_model(staged).members:
            calibration = _pixels(self.images.train[:CALIBRATION_IMAGES], member.view)
            held_out = _pixels(self.images.validation[:JUDGING_IMAGES], member.view)
            for file in (member.file.with_name(CONVERSIONS[name]) for name in formats if name in FORMATS):
                found[file.relative_to(staged).as_posix()] = self._one(file, calibration, held_out)
        return found
