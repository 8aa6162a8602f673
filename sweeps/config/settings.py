"""The settings around a trial: what to search, where to run it and where the results go."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_cache_dir
from pydantic import Field, field_validator

from sweeps.executors.settings import ExecutorSettings
from sweeps.tracking.settings import TrackingSettings
from trainer.cache.store import Cache
from trainer.config.base import Section
from trainer.config.settings import MEASURED_COSTS, Settings

MAX_NAME_BYTES = 200


class SearchSettings(Section):
    space: dict[str, Any] = Field(default_factory=dict)
    """The dimensions: each key's values as a list or in the command line's notation."""
    sampler: Literal["auto", "grid", "random", "tpe", "budget"] = "auto"
    """`auto` is the full grid if `n_trials` covers it, and else TPE. `budget` is the planner of `sweep=auto`."""
    n_trials: int | None = Field(None, ge=1)
    """Trials to train; skipped points do not count. Unset: the whole grid, or 20."""
    pruner: Literal["median", "hyperband", "halving", "none"] = "median"
    """Stops trials that are behind. `halving` pauses and compares them at rungs. `none` trains every trial fully."""


class FollowUp(SearchSettings):
    """Without a `pruner` of its own, it has the sweep's."""

    name: str
    """Names the stage in tables, plots and MLflow."""
    from_best: int = Field(0, ge=0)
    """Search once from the values of each of this many best trials of the first stage."""


class SweepSettings(SearchSettings):
    name: str | None = None
    """Names the sweep's folder and its MLflow run. Unset: the sweep file's or recipe's name, `sweep` or `run`."""
    prune_after: int = Field(3, ge=1)
    """The epochs that every trial gets before it can be pruned."""
    timeout: float | None = Field(None, gt=0)
    """Start no trial after this many seconds, except a command's first. The same command goes on from there.

    For `sweep=auto`, the whole sweep's budget.
    """
    max_failures: int = Field(3, ge=1)
    """Stop after this many trials in a row have crashed."""
    leaders: int = Field(3, ge=1, le=100)
    """The best trials, whose weights are kept and which `confirm` retrains."""
    confirm: int | None = Field(None, ge=0, le=100)
    """Retrain each leader on this many more seeds; the best mean wins. `null`: a few where cheap. 0: none."""
    max_pixels_per_batch: float | None = Field(None, gt=0)
    """Skip points where resolution² × batch size is larger."""
    max_flops: float | None = Field(None, gt=0)
    """Skip points whose model needs more multiply-adds per image."""
    max_latency_ms: float | None = Field(None, gt=0)
    """Skip points whose ONNX file takes longer for one image, on one thread of this machine."""
    max_model_mb: float | None = Field(None, gt=0)
    """Skip points whose ONNX file is larger, even with int8 weights. A megabyte is a million bytes."""
    max_memory_gb: float | None = Field(None, gt=0)
    """Skip points whose weights, optimiser state and activations are estimated to need more."""
    scaling_tolerance: float | None = Field(None, gt=0)
    """Skip scaled EfficientNets whose α·β²·γ² is further than this from 2."""
    then: tuple[FollowUp, ...] = ()
    """Further searches, run in order after the first."""

    @property
    def confirms_unasked(self) -> bool:
        return self.confirm is None

    @property
    def has_limits(self) -> bool:
        """On the delivered file."""
        return bool(self.max_latency_ms or self.max_model_mb)

    def exceeded(self, costs: Mapping[str, float]) -> str | None:
        for name, unit, key in (("size", "MB", "max_model_mb"), ("latency", "ms", "max_latency_ms")):
            if (limit := getattr(self, key)) and costs.get(name, 0) > limit:
                return f"{costs[name]:.3g} {unit} exceed sweep.{key}={limit:g}"
        return None

    @field_validator("name")
    @classmethod
    def _names_one_folder(cls, name: str | None) -> str | None:
        if name is not None and (
            not name.strip(". ")
            or set(name) & set("/\\")
            or not name.isprintable()
            or len(name.encode()) > MAX_NAME_BYTES
        ):
            raise ValueError(f"it names a folder, so use 1 to {MAX_NAME_BYTES} printable characters without slashes")
        return name


class OutputSettings(Section):
    dir: str = "runs"
    """Holds the sweeps, their best models and MLflow's database."""


class CacheSettings(Section):
    dir: str | None = None
    """Holds decoded images and frozen layers' output. Unset: your cache folder. Deleting it loses nothing."""
    max_gb: float = Field(20, ge=0)
    """The cache's disk budget. What does not fit is computed as it is needed."""
    share: bool = True
    """`false` shares nothing: each trial starts a worker, decodes its images and runs its frozen layers every epoch."""

    def open(self) -> Cache:
        return Cache(Path(self.dir or user_cache_dir("vision-sweeps")), int(self.max_gb * 2**30))


class Places(Section):
    """The settings that cannot change a result."""

    tracking: TrackingSettings = TrackingSettings()
    executor: ExecutorSettings = ExecutorSettings()
    output: OutputSettings = OutputSettings()
    cache: CacheSettings = CacheSettings()


class Config(Places, Settings):
    sweep: SweepSettings = SweepSettings()

    @property
    def ranks_by_measured_cost(self) -> bool:
        return not {*self.objective}.isdisjoint(MEASURED_COSTS)

    @property
    def measures(self) -> bool:
        """Whether models are converted, to be sized and timed."""
        return self.sweep.has_limits or self.ranks_by_measured_cost

    def of_trial(self) -> Settings:
        """Without the places, which may hold credentials and differ between machines."""
        return Settings(**{name: getattr(self, name) for name in Settings.model_fields})
