"""What a coordinator and a worker say to each other. Importable without a deep-learning framework."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from trainer.cache import Cache
from trainer.config import Settings
from trainer.data.dataset import Dataset
from trainer.metrics import Metrics

State = Literal["complete", "pruned", "failed", "skipped", "paused"]

Report = Callable[[int, Metrics], Literal["complete", "pruned", "paused"] | None]
"""Called after each epoch with its number, from 1, and its metrics. Returns the state to stop in, or None to go on."""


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
    resume_from: Path | None = None
    pause_to: Path | None = None
    """Where the checkpoint goes if the trial is paused."""


@dataclass(frozen=True)
class Outcome:
    state: State
    reason: str = ""
    metrics: Metrics = field(default_factory=dict)
    """The best epoch's metrics, and the trial's costs."""
    facts: dict[str, str] = field(default_factory=dict)
    """What the worker chose or found: precision, device, backend, frozen blocks."""
