"""Scores of a classifier's output, and how they rank."""

from collections.abc import Iterable, Mapping
from typing import get_args

import numpy as np

from trainer.config import Cost, Quality

Metrics = dict[str, float]

VALIDATION_METRICS = tuple(f"val_{quality}" for quality in get_args(Quality))


def metric_name(objective: str) -> str:
    """The name under which an objective is recorded."""
    return objective if objective in get_args(Cost) else f"val_{objective}"


def is_minimised(objective: str) -> bool:
    return objective == "loss" or objective in get_args(Cost)


def merit(metrics: Mapping[str, float], objective: str) -> float:
    """An objective's value, signed so that more is better."""
    value = metrics[metric_name(objective)]
    return -value if is_minimised(objective) else value


def rank_key(metrics: Mapping[str, float], objective: str) -> tuple[float, float]:
    """More is better. A small validation set often ties on accuracy; the loss breaks the tie."""
    return merit(metrics, objective), merit(metrics, "loss")


def score(batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> Metrics:
    """Every quality, from batches of (logits, labels).

    These are scikit-learn's definitions. Importing it would cost a worker more than a frozen trial does.
    """
    rows = []
    for logits, labels in batches:
        own = logits[np.arange(len(labels)), labels]
        # Equal scores rank by class number, as `argmax` has it.
        ahead = (logits > own[:, None]) | ((logits == own[:, None]) & (np.arange(logits.shape[1]) < labels[:, None]))
        rows.append((labels, logits.argmax(1), ahead.sum(1), np.logaddexp.reduce(logits, 1) - own))
    labels, predicted, ranks, losses = map(np.concatenate, zip(*rows, strict=True))
    classes = max(labels.max(), predicted.max()) + 1
    present, named, hits = (np.bincount(x, minlength=classes) for x in (labels, predicted, labels[labels == predicted]))
    seen = present + named > 0
    return {
        "accuracy": float(np.mean(labels == predicted)),
        "balanced_accuracy": float(np.mean(hits[present > 0] / present[present > 0])),
        "macro_f1": float(np.mean(2 * hits[seen] / (present + named)[seen])),
        "top5_accuracy": float(np.mean(ranks < 5)),
        "loss": float(np.mean(losses, dtype=np.float64)),
    }
