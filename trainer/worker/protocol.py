"""What a coordinator and a worker say to each other. Importable without a deep-learning framework."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from trainer.cache.store import Cache
from trainer.config.settings import Settings
from trainer.data.dataset import Dataset
from trainer.scoring.metrics import Metrics
from trainer.scoring.predictions import Predictions

VALIDATION_LOGITS = "validation.npy"
"""What the task `candidate` leaves beside its model."""

State = Literal["complete", "pruned", "failed", "skipped", "paused"]
Decision = Literal["complete", "pruned", "paused"] | None
"""The state to stop in, or None to go on."""

Report = Callable[[int, Metrics], Decision]
"""Called after each epoch with its number, from 1, and its metrics. A checkpoint's epochs are reported again."""


@dataclass(frozen=True)
class Validated:
    """What a trial's weights made of the validation split. Its saved model must say the same."""

    trial: int
    predictions: Predictions
    precision: str


@dataclass(frozen=True)
class Followed:
    """A trial that a job repeats on all images. What that trial decided by its validation split, the job takes over."""

    curves: Sequence[Metrics]
    metrics: Metrics

    def validation(self, epoch: int) -> Metrics:
        return {name: value for name, value in self.curves[epoch - 1].items() if name.startswith("val_")}


@dataclass(frozen=True)
class Job:
    settings: Settings
    dataset: Dataset
    cache: Cache | None
    """None shares nothing."""
    folder: Path
    """Where the job leaves its files."""
    weights: Path | None = None
    """Where training keeps the best epoch's weights, and an export finds them."""
    max_flops: float | None = None
    max_memory_gb: float | None = None
    checkpoint: Path | None = None
    """Training goes on from this file if it is there, and replaces it now and then and when it is paused."""
    fold: int = 0
    """With `data.folds`, the one to validate on."""
    temperature: float = 1
    """For an export: the calibration that training found."""
    device_share: float = 1
    """Of the device's room for data that stays on it: less where workers share a GPU, and none when memory is short."""
    backbone_definition: str = ""
    """That of the sweep's other trials with this backbone. A worker that builds another refuses the job."""
    own_code: str = ""
    """The fingerprint of the user's functions when the sweep began. A worker that finds another refuses the job."""
    validated: Validated | None = None
    """For an export."""
    follows: Followed | None = None
    """Set if the data set is a `Dataset.whole`."""
    seconds_for_maps: float = 0
    """For an export: it adds heat maps of the trial's mistakes, if it can end within this time."""


@dataclass(frozen=True)
class ModelJob:
    """Work on a saved model, for a worker on this machine."""

    model: Path
    pixels: Sequence[np.ndarray] = ()
    """A batch for each member of the model."""
    formats: Sequence[str] = ()
    label: int | None = None
    """The class to explain, in place of the predicted one."""
    dataset: None = None
    """It needs none, and the worker's line asks every job."""


@dataclass(frozen=True, kw_only=True)
class MetricJob(Job):
    """Adds the user's metrics to predictions."""

    predictions: Predictions
    logits: np.ndarray
    """Calibrated."""


@dataclass(frozen=True, kw_only=True)
class TrialModelJob(ModelJob):
    """Saves a trial's weights as `model`, without its data."""

    settings: Settings
    number: int
    classes: Sequence[str]
    weights: Path
    temperature: float
    backbone_definition: str


@dataclass(frozen=True, kw_only=True)
class LimitedJob(ModelJob):
    """Writes the model as an ONNX file within a limit, and times it."""

    most_bytes: float


@dataclass(frozen=True, kw_only=True)
class ShapeJob(LimitedJob):
    """Does that for an untrained model, in the empty folder `model`."""

    settings: Settings
    classes: int


@dataclass(frozen=True, kw_only=True)
class QuantizingJob(ModelJob):
    """Writes the converted file `model` in int8. `pixels` are images to calibrate on, and others to judge by."""

    target: Path


@dataclass(frozen=True)
class Outcome:
    state: State
    reason: str = ""
    metrics: Metrics = field(default_factory=dict)
    """The best epoch's metrics, and the trial's costs."""
    facts: dict[str, str] = field(default_factory=dict)
    """What the worker chose or found: precision, device, backend, frozen blocks."""
    predictions: Predictions | None = None
    """The best epoch's, on the validation split."""
    seconds_before: float = 0
    """The time that went into the checkpoint which the job started from."""
    log: str = ""
    """What the worker printed, if the trial failed."""
    left_out: Predictions | None = None
    """A solved head's, for each image that it was fitted on, as if it had not been. Training images come first."""
