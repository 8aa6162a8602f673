"""What a model made of labelled images, in figures."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from sweeps.report.statistics import effective_size, wilson_interval
from sweeps.saved_models.scoring import Scored
from trainer.data.copies import link
from trainer.data.listing import TRAIN, VALIDATION, Sample
from trainer.export.model_files import SEEN_FILE, StoredModel, marks
from trainer.scoring.metrics import score
from trainer.scoring.per_class import most_confused, per_class
from trainer.scoring.predictions import Predictions
from trainer.text import natural_order

CALIBRATION_BINS = 10
MOST_CONFUSIONS = 20
THRESHOLDS = (0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def scores(predictions: Predictions, clusters: np.ndarray) -> dict[str, Any]:
    """`clusters` is equal for images that are not independent of each other."""
    hits, (groups, numbers) = predictions.ranks == 0, np.unique(clusters, return_inverse=True)
    size = effective_size(np.ones(len(hits)), numbers)
    interval = wilson_interval(float(hits.mean()) * size, size)
    return {"images": len(hits), "groups": len(groups), **score(predictions), "accuracy_interval": interval}


def calibration(confidences: np.ndarray, hits: np.ndarray) -> dict[str, Any]:
    """The expected calibration error is the gap between confidence and accuracy, averaged over bins by their size."""
    bin_of = np.minimum((confidences * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    bins = [
        {
            "from": index / CALIBRATION_BINS,
            "to": (index + 1) / CALIBRATION_BINS,
            "images": int(np.sum(bin_of == index)),
            "confidence": float(confidences[bin_of == index].mean()),
            "accuracy": float(hits[bin_of == index].mean()),
        }
        for index in np.unique(bin_of).tolist()
    ]
    error = sum(held["images"] * abs(held["confidence"] - held["accuracy"]) for held in bins) / len(hits)
    return {"expected_error": error, "mean_confidence": float(confidences.mean()), "bins": bins}


def answered(predictions: Predictions, clusters: np.ndarray, is_answered: np.ndarray) -> dict[str, Any]:
    """How a model does that answers only for some of the images."""
    found = scores(predictions.at(np.flatnonzero(is_answered)), clusters[is_answered]) if is_answered.any() else {}
    figures = {name: found.get(name) for name in ("accuracy", "accuracy_interval")}
    return {"images": int(is_answered.sum()), "share": float(is_answered.mean()), **figures}


class ImageResult(NamedTuple):
    path: str
    label: str
    predicted: str
    confidence: float
    correct: bool | None
    """None for a class that the model does not know."""
    familiar: bool | None


class Evaluation:
    """`labels` has the model's number for the classes that it knows."""

    def __init__(
        self, model: StoredModel, samples: Sequence[Sample], labels: dict[str, int], batches: Iterable[Scored]
    ) -> None:
        self._model = model
        self._parts: list[Predictions] = []
        self._digests: list[bytes] = []
        self._groups: list[str | None] = []
        self.images: list[ImageResult] = []
        for batch in batches:
            true = np.array([labels.get(samples[place].label, -1) for place in batch.places], np.int32)
            known = true >= 0
            rows = zip(batch.places, true.tolist(), model.top(batch.logits, 1), batch.familiar, strict=True)
            for place, own, (best,), familiar in rows:
                correct = best.label == model.classes[own] if own >= 0 else None
                self.images.append(ImageResult(samples[place].name, samples[place].label, *best, correct, familiar))
            self._parts.append(Predictions.of(batch.logits[known], true[known]))
            self._digests += [batch.digests[row] for row in np.flatnonzero(known)]
            self._groups += [samples[batch.places[row]].group for row in np.flatnonzero(known)]

    def __len__(self) -> int:
        return len(self._digests)

    def _clusters(self) -> np.ndarray:
        """Equal for the images that a chain of identical files and shared groups joins."""
        first: dict[bytes | str, int] = {}
        ties = enumerate(zip(self._digests, self._groups, strict=True))
        pairs = ((first.setdefault(tie, place), place) for place, both in ties for tie in both if tie is not None)
        return np.array(link(len(self), pairs))

    def as_json(self) -> dict[str, Any]:
        predictions, classes, clusters = Predictions.joined(self._parts), self._model.classes, self._clusters()
        scored = [image for image in self.images if image.correct is not None]
        confidences = np.array([image.confidence for image in scored])
        familiar = np.array([image.familiar for image in scored], bool)
        return scores(predictions, clusters) | {
            "calibration": calibration(confidences, predictions.ranks == 0),
            "answered": [{"threshold": t, **answered(predictions, clusters, confidences >= t)} for t in THRESHOLDS],
            "familiar": None if scored[0].familiar is None else answered(predictions, clusters, familiar),
            "per_class": [asdict(result) for result in per_class(predictions, classes)],
            "most_confused": [asdict(pair) for pair in most_confused(predictions, classes, MOST_CONFUSIONS)],
            "unknown_classes": self._unknown_classes(),
            "seen": self._seen(predictions, clusters),
        }

    def _unknown_classes(self) -> list[dict[str, Any]]:
        by_class = defaultdict(list)
        for image in (image for image in self.images if image.correct is None):
            by_class[image.label].append(image)
        return [
            {
                "name": name,
                "images": len(images),
                "mostly_called": Counter(image.predicted for image in images).most_common(1)[0][0],
                "unfamiliar": None if images[0].familiar is None else sum(not image.familiar for image in images),
            }
            for name, images in sorted(by_class.items(), key=lambda entry: natural_order(entry[0]))
        ]

    def _seen(self, predictions: Predictions, clusters: np.ndarray) -> dict[str, Any] | None:
        """The very files that the model was trained on or chosen by. An export does not tell."""
        if not (file := self._model.members[0].file.with_name(SEEN_FILE)).exists():
            return None
        with np.load(file) as known:
            trained, validated = (np.isin(marks(self._digests), known[split]) for split in (TRAIN, VALIDATION))
        new = ~(trained | validated)
        others = (
            scores(Predictions(*(column[new] for column in predictions.columns())), clusters[new])
            if new.any()
            else None
        )
        return {TRAIN: int(trained.sum()), VALIDATION: int(validated.sum()), "others": others}
