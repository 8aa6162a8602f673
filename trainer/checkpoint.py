"""All that a paused trial needs to go on as if it had never stopped."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from trainer.metrics import Metrics

_GROUPS = ("model", "step", "best_weights")


@dataclass(frozen=True)
class Checkpoint:
    epochs: list[Metrics]
    model: list[np.ndarray]
    """Weights, statistics and random state of the part that trains."""
    step: list[np.ndarray]
    """The optimiser's state and the averaged weights."""
    best_weights: list[np.ndarray]

    def save(self, path: Path) -> None:
        arrays = {f"{group}/{index}": value for group in _GROUPS for index, value in enumerate(getattr(self, group))}
        with path.open("wb") as file:
            np.savez(file, epochs=json.dumps(self.epochs), **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as saved:
            groups = [[saved[name] for name in saved if name.startswith(f"{group}/")] for group in _GROUPS]
            return cls(json.loads(str(saved["epochs"])), *groups)
