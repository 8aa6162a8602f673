"""What is known of a trial once it has ended, and how trials rank."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from trainer.config import Settings
from trainer.job import State
from trainer.metrics import Metrics, merit, rank_key

FORMAT = 1
"""The version of stored sweeps and trial records."""


class Trial(BaseModel):
    number: int
    stage: str
    params: dict[str, Any]
    """The point of the search space."""
    choices: dict[str, str] = {}
    """The file chosen in each config group."""
    settings: dict[str, Any] | None = None
    """All that decides the result. None for a point that was skipped as invalid or by a constraint."""
    environment: dict[str, str] = {}
    """Versions, device and what the worker chose."""
    state: State = "failed"
    reason: str = ""
    metrics: Metrics = {}
    curves: list[Metrics] = []
    seconds: float = 0
    started: float = 0

    def typed_settings(self) -> Settings:
        return Settings.model_validate(self.settings)

    @property
    def label(self) -> str:
        return " ".join(f"{name}={shorten(self.params[key])}" for key, name in short_names([*self.params]).items())


def short_names(keys: Sequence[str]) -> dict[str, str]:
    """Each key without its section, unless another has the same name."""
    names = [key.rpartition(".")[2] for key in keys]
    return {key: name if names.count(name) == 1 else key for key, name in zip(keys, names, strict=True)}


def shorten(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else "null" if value is None else str(value)


def ranked(trials: Sequence[Trial], objective: str, state: State = "complete") -> list[Trial]:
    """Best first. Ties go to the earlier trial."""
    chosen = [trial for trial in trials if trial.state == state]
    return sorted(chosen, key=lambda trial: rank_key(trial.metrics, objective), reverse=True)


def pareto_front(trials: Sequence[Trial], objectives: Sequence[str]) -> list[Trial]:
    """The complete trials that no other beats in one objective without losing in another."""
    scored = [([merit(trial.metrics, name) for name in objectives], trial) for trial in ranked(trials, objectives[0])]
    front: list[tuple[list[float], Trial]] = []
    # In this order, whatever beats a trial comes before it.
    for own, trial in sorted(scored, key=lambda pair: pair[0], reverse=True):
        if not any(other != own and all(a >= b for a, b in zip(other, own, strict=True)) for other, _ in front):
            front.append((own, trial))
    return [trial for _, trial in front]
