"""What a peer is asked to do, and what it answers."""

from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple


class Point(NamedTuple):
    resolution: int
    frozen_blocks: int
    batch_size: int
    learning_rate: float


@dataclass(frozen=True)
class Task:
    folder: str
    """Holds train, validation and test, each with a folder for every class."""
    classes: list[str]
    weights: str
    space: dict[str, list[Any]]
    """The values of each field of `Point`."""
    blocks: int
    epochs: int
    patience: int
    dropout: float
    decay_steps: int
    decay_rate: float
    rotation: float
    zoom: float
    contrast: float
    prunes: bool
    prune_after: int
    trials_before_pruning: int
    precision: str
    seed: int

    @property
    def grid(self) -> list[Point]:
        return [Point(*values) for values in product(*(self.space[name] for name in Point._fields))]

    @property
    def augments(self) -> bool:
        return bool(self.rotation or self.zoom or self.contrast)


@dataclass(frozen=True)
class Outcome:
    val_accuracy: float
    test_accuracy: float
    trials: int
    epochs: int
    """Over all trials."""
    winner: dict[str, Any]
    precision: str
    images: dict[str, int]
    """How many were read of each split."""
