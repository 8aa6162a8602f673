"""The paired test between two models, on the images that neither was trained on or chosen by."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from sweeps.cli.display import Display
from sweeps.config.composer import Composer
from sweeps.config.settings import Config
from sweeps.executors.base import Worker
from sweeps.report.scores import SplitScore
from sweeps.report.statistics import Evidence, SeedNoise, is_ahead
from sweeps.run.preparation import ensure_writable
from sweeps.saved_models.derived import data_of, moved_keys, sweep_of
from sweeps.saved_models.finding import Found, find_model, seen_by
from sweeps.saved_models.labelled import ALL, Labelled, match_classes
from sweeps.saved_models.scoring import score_images
from trainer.data import copies
from trainer.data.leaks import equal_pairs
from trainer.data.listing import TEST, Sample, Skipped
from trainer.data.scan import scan
from trainer.data.settings import DataSettings
from trainer.errors import InputError
from trainer.export.seen import Seen
from trainer.scoring.metrics import score
from trainer.scoring.predictions import Predictions
from trainer.text import natural_order, some

KEYS = ("data", "objective")
"""The settings that a comparison takes."""
OBJECTIVES = ("accuracy", "balanced_accuracy", "macro_f1", "top5_accuracy")


@dataclass(frozen=True)
class Comparison:
    """A list of two has A's figure and then B's."""

    outcome: Literal["a", "b", "tie"]
    objective: str
    images: int
    groups: int
    """How many of them are independent of each other."""
    accuracy: list[float]
    accuracy_interval: list[Any]
    scores: list[dict[str, float]]
    right_alone: list[int]
    """How many images this one gets right and the other wrong."""
    classes: list[dict[str, Any]]
    """With `name`, `images` and `recall`, from B's greatest gain to its greatest loss."""
    better: list[str]
    """The classes in which B gets more images right than A."""
    worse: list[str]
    unshared_classes: list[dict[str, Any]]
    """Likewise, but outside the test, since a model does not know them. Its recall is None."""
    seen: int
    """The images that are left out because a model has seen them, a copy of them or their group."""
    models: list[str]
    data: str
    skipped: list[dict[str, str]]
    notes: list[str]


def _data(composer: Composer, config: Config, models: Sequence[Found]) -> DataSettings:
    """The data that is named, or else that of the later sweep. Named again, a sweep's data is read as it was there."""
    if "data" in composer.overrides.pins:
        return config.data
    folder = sweep_of([found.model for found in models], config)
    if folder and config.data.path in (None, data_of(folder, config, {}).path):
        return data_of(folder, config, moved_keys(composer))
    if config.data.path is None:
        raise InputError("Neither model is a sweep's in output.dir, so name the labelled images with data.path=DIR.")
    return config.data


def _clusters(samples: Sequence[Sample], records: np.ndarray, near_copies: bool) -> np.ndarray:
    """Equal for images that a chain of copies and shared groups joins."""
    pairs = [*equal_pairs(records["digest"].tolist()), *equal_pairs(sample.group for sample in samples)]
    if near_copies:
        labels = np.unique([sample.label for sample in samples], return_inverse=True)[1]
        pairs += copies.near_copies(records, labels) + copies.turned_copies(records, labels)
    return np.array(copies.link(len(samples), pairs))


def _predictions(
    worker: Worker, found: Found, samples: Sequence[Sample], known: dict[str, int], display: Display
) -> Predictions:
    """An image of a class that the model does not know is scored as if it were of its first."""
    labels, faults = np.array([known.get(sample.label, 0) for sample in samples], np.int32), dict[int, str]()
    batches = score_images(worker, found.model, [sample.blob for sample in samples], faults, display.progress)
    parts = [Predictions.of(batch.logits, labels[batch.places]) for batch in batches]
    for place, reason in faults.items():
        raise InputError(f"{samples[place].name} changed after it was scanned ({reason}). Run the command again.")
    return Predictions.joined(parts)


def outcome_of(pair: Sequence[Predictions], objective: str, clusters: np.ndarray) -> Literal["a", "b", "tie"]:
    """Either may be ahead, so the two share the risk."""
    a, b = (Evidence.of([own], objective) for own in pair)
    if is_ahead(a, b, SeedNoise(), 2, clusters):
        return "a"
    return "b" if is_ahead(b, a, SeedNoise(), 2, clusters) else "tie"


def _by_class(names: Sequence[str], pair: Sequence[Predictions], known: Sequence[dict[str, int]]) -> list[dict]:
    counts = Counter(names)
    hits = [Counter(name for name, rank in zip(names, own.ranks.tolist(), strict=True) if not rank) for own in pair]
    return [
        {
            "name": name,
            "images": counts[name],
            "recall": [own[name] / counts[name] if name in has else None for own, has in zip(hits, known, strict=True)],
        }
        for name in sorted(counts, key=natural_order)
    ]


def _compare(
    models: Sequence[Found], settings: DataSettings, config: Config, worker: Worker, display: Display
) -> Comparison:
    ensure_writable("cache.dir", (cache := config.cache.open()).root)
    classes = [*dict.fromkeys(name for found in models for name in found.model.classes)]
    data = Labelled(settings, ALL, classes, cache, display.progress)
    records, faults = scan([sample.blob for sample in data.samples], data.location, (), cache, display.progress)
    skipped = sorted(data.skipped + [Skipped(data.samples[place].name, why) for place, why in faults.items()])
    if not (readable := [place for place in range(len(records)) if place not in faults]):
        raise InputError(f"No image in {data.location} can be read: {some((own.path for own in skipped), 3)}.")
    samples, records, notes = [data.samples[place] for place in readable], records[readable], list(data.notes)

    clusters, is_seen = _clusters(samples, records, settings.near_copies), np.zeros(len(samples), bool)
    for found in models:
        seen: Seen | None = seen_by(found.model, config)
        if seen:
            is_seen |= np.isin(clusters, clusters[seen.holds(records["digest"].tolist())])
        elif config.data.path is None:
            raise InputError(f"It is not known which images {found.origin} has seen. Name new ones with data.path=DIR.")
        else:
            notes.append(f"It is not known which images {found.origin} has seen. If any are here, they flatter it.")
    known = [match_classes({sample.label for sample in samples}, found.model.classes) for found in models]
    places = [n for n in np.flatnonzero(~is_seen).tolist() if any(samples[n].label in own for own in known)]
    shared = np.flatnonzero([all(samples[place].label in own for own in known) for place in places])
    if not len(shared):
        why = "has been seen by one of them" if is_seen.all() else "has been seen, or is of a class that one lacks"
        raise InputError(
            f"Nothing is left to compare the models on: each image in {data.location} {why}. "
            "Name labelled images that neither was trained on or chosen by, with data.path=DIR."
        )

    unseen = [samples[place] for place in places]
    everything = [_predictions(worker, found, unseen, own, display) for found, own in zip(models, known, strict=True)]
    pair, clusters = [own.at(shared) for own in everything], np.unique(clusters[places][shared], return_inverse=True)[1]
    rows = _by_class([sample.label for sample in unseen], everything, known)
    common = sorted((row for row in rows if None not in row["recall"]), key=lambda row: np.subtract(*row["recall"]))
    scores, (a, b) = [score(own) for own in pair], (own.ranks == 0 for own in pair)
    splits = [SplitScore(TEST, metrics, len(shared), own, clusters) for metrics, own in zip(scores, pair, strict=True)]
    return Comparison(
        outcome=outcome_of(pair, config.objective[0], clusters),
        objective=config.objective[0],
        images=len(shared),
        groups=int(clusters.max()) + 1,
        accuracy=[own["accuracy"] for own in scores],
        accuracy_interval=[own.interval("accuracy") for own in splits],
        scores=[{name: own[name] for name in OBJECTIVES} for own in scores],
        right_alone=[int(np.sum(a & ~b)), int(np.sum(b & ~a))],
        classes=common,
        better=[row["name"] for row in common if row["recall"][1] > row["recall"][0]],
        worse=[row["name"] for row in reversed(common) if row["recall"][1] < row["recall"][0]],
        unshared_classes=[row for row in rows if None in row["recall"]],
        seen=int(is_seen.sum()),
        models=[found.origin for found in models],
        data=data.location,
        skipped=[own._asdict() for own in skipped],
        notes=notes,
    )


def compare(a: str, b: str, composer: Composer, worker: Worker, display: Display) -> Comparison:
    config = composer.config({})
    if len(config.objective) > 1 or config.objective[0] not in OBJECTIVES:
        raise InputError(f"Models are compared by one objective: {', '.join(OBJECTIVES)}.")
    with find_model(a, config, display.progress) as first, find_model(b, config, display.progress) as second:
        return _compare([first, second], _data(composer, config, [first, second]), config, worker, display)
