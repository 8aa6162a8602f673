"""What a reader must know before trusting a sweep's scores. The terminal, the JSON, the page and Python show these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sweeps.report.scores import Scores
from sweeps.report.statistics import beats_guessing, chance_of_guessing
from sweeps.report.wording import class_name, counted, listed, spelled

FEW_IMAGES = 3
"""With fewer in a class, even a good model can hardly be told from guessing."""
NOTABLE_LOSS = 0.01 + 1e-9


@dataclass(frozen=True)
class SweepWarning:
    kind: str
    text: str


def no_better_than_guessing(scores: Scores, chances: int) -> str | None:
    """`chances` is how many validation scores the winner's was picked from."""
    splits = [(scores.validation, chances), (scores.test, scores.test_scorings)]
    odds = [
        min(1, picks * chance_of_guessing(split.predictions, split.clusters))
        for split, picks in splits
        if split and split.predictions
    ]
    if not (baseline := scores.quoted.baseline) or beats_guessing(odds):
        return None
    own, guessed = scores.quoted.metrics[scores.quality], getattr(baseline, scores.quality)
    advice = "Check that the labels are right, and that each class has enough images."
    if scores.quoted.predictions:
        labels, counts = np.unique(scores.quoted.predictions.labels, return_counts=True)
        if counts.min() < FEW_IMAGES:
            images = counted(int(counts.min()), f"{scores.quoted.split} image")
            advice = f"The class {class_name(scores.classes[labels[counts.argmin()]])} has only {images}, so add more."
    return (
        f"The model is no better than guessing, as far as these images can tell: its {scores.quoted.split} "
        f"{spelled(scores.quality)} is {own:.3f}, and always naming one class scores {guessed:.3f}. {advice}"
    )


def _classes(names: Sequence[str], found: np.ndarray) -> str | None:
    """Those whose label is not among the found."""
    missing = [names[label] for label in np.setdiff1d(range(len(names)), found)]
    if not missing:
        return None
    shown = listed([*map(class_name, missing)])
    return f"the class {shown}" if len(missing) == 1 else f"the classes {shown}"


def never_predicted(scores: Scores) -> str | None:
    """A class without a held-out image has had no chance to be."""
    splits = [split for split in (scores.validation, scores.test) if split]
    if not (known := [split.predictions for split in splits if split.predictions]):
        return None
    labels, predicted = np.hstack([(own.labels, own.predicted) for own in known])
    absent = np.setdiff1d(range(len(scores.classes)), labels)
    if not (classes := _classes(scores.classes, np.union1d(predicted, absent))):
        return None
    return f"On {counted(len(labels), 'held-out image')}, the model never predicts {classes}."


def not_scored(scores: Scores) -> str | None:
    split = scores.quoted
    if not split.predictions or not (classes := _classes(scores.classes, split.predictions.labels)):
        return None
    return f"There is no {split.split} image of {classes}, so the {split.split} score covers the other classes only."


def scored_before(scorings: int) -> str | None:
    if scorings < 2:
        return None
    return (
        f"The test split has been scored {scorings} times. If an earlier score led you to go on, "
        "or you quote the best of them, the figure runs high."
    )


def not_independent(seen: int | None) -> str | None:
    if not seen:
        return None
    return (
        f"The test score runs high: the training or validation split has a copy, or an image of the same group, "
        f"of {counted(seen, 'test image')}. `python -m trainer inspect` shows the copies and the divided groups."
    )


def lost_in_int8(delivered: Mapping[str, Any] | None) -> str | None:
    if not (found := (delivered or {}).get("rounding")) or found["float32"] - found["int8"] <= NOTABLE_LOSS:
        return None
    return (
        f"With the int8 weights that sweep.max_model_mb needs, {found['split']} accuracy is {found['int8']:.3f}, "
        f"against {found['float32']:.3f} in float32. A higher limit leaves more of them in float."
    )


def collected(*found: tuple[str, str | None]) -> list[SweepWarning]:
    """Of pairs of a kind and its text, those that have a text."""
    return [SweepWarning(kind, text) for kind, text in found if text]


def of_the_test_split(scorings: int, seen: int | None) -> list[SweepWarning]:
    return collected(("test_scored_before", scored_before(scorings)), ("test_not_independent", not_independent(seen)))


def of_the_scores(scores: Scores, chances: int) -> list[SweepWarning]:
    return collected(
        ("no_better_than_guessing", no_better_than_guessing(scores, chances)),
        ("class_missed", never_predicted(scores)),
        ("class_missed", not_scored(scores)),
    ) + (of_the_test_split(scores.test_scorings, scores.seen_tests) if scores.test else [])
