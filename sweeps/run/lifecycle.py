"""The one place where a trial's record changes. It knows which state may follow which, and stores each change."""

import time
from collections.abc import Callable
from copy import deepcopy
from itertools import takewhile
from operator import attrgetter
from typing import Any

from pydantic_core import to_jsonable_python

from sweeps.config import keys
from sweeps.run.environment import software
from sweeps.search.plan import FIRST_STAGE, Plan
from sweeps.search.space import Point
from sweeps.store.folder import SweepFolder
from sweeps.store.records import TEACHING, Trial, TrialState
from sweeps.store.trial_store import TrialStore
from trainer.cache.store import digest
from trainer.config.released import as_released
from trainer.config.settings import Settings
from trainer.own_code.settings import references
from trainer.scoring.metrics import Metrics
from trainer.worker.protocol import Outcome, State

INFEASIBLE = "infeasible: even one image at a time does not fit in memory"

_NEXT_STATES: dict[TrialState, tuple[TrialState, ...]] = {
    "unfinished": ("unfinished", "paused", "complete", "pruned", "failed", "skipped"),
    "paused": ("unfinished", "pruned"),
}


def _move(trial: Trial, state: TrialState) -> None:
    """A trial that has ended can only start over, and only if its end may not stand."""
    may_start_over = trial.has_crashed or trial.reason == INFEASIBLE or trial.provisional_after
    if state not in _NEXT_STATES.get(trial.state, ("unfinished",) if may_start_over else ()):
        raise RuntimeError(f"Trial {trial.number} is {trial.state}, so it cannot become {state}.")
    trial.state = state


def _reset(trial: Trial, settings: Settings) -> None:
    _move(trial, "unfinished")
    trial.settings, trial.attempt = settings.model_dump(mode="json"), trial.attempt + 1
    trial.reason, trial.has_crashed = "", False
    trial.metrics, trial.curves, trial.folds = {}, [], []


def _configuration(settings: Settings) -> str:
    return digest(as_released(settings.model_dump(mode="json", exclude={"data"})))


def _own_places(settings: Settings) -> dict[str, Any]:
    """The values of the keys that name files of the user's."""
    named = [*dict(references(settings)), *["backbone.factory", "backbone.weights"] * settings.backbone.is_own]
    return {key: attrgetter(key)(settings) for key in named}


def _with_own_files(trials: list[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.settings and _own_places(trial.typed_settings())]


def _follow_own_files(plan: Plan, trials: list[Trial]) -> None:
    """They may have moved. Trials that have ended need them too: to be checked, repeated and saved as a model."""
    places: dict[str, dict[str, Any]] = {}
    for trial in _with_own_files(trials):
        if (old := digest(_own_places(trial.typed_settings()))) not in places and (now := plan.settle(trial.params)[0]):
            places[old] = to_jsonable_python(_own_places(now))
        trial.settings = values = deepcopy(trial.settings or {})
        for key, value in places.get(old, {}).items():
            keys.assign(values, key, value)


class Lifecycle:
    def __init__(self, plan: Plan, folder: SweepFolder, on_change: Callable[[Trial], None]) -> None:
        """`on_change` hears of a trial's epochs, folds and stops."""
        self._plan, self._folder, self._on_change = plan, folder, on_change
        self._trial_store = TrialStore(folder.study_uri, folder.state.identity.spaces, plan.config.objective)
        self.trials = self._recall()
        self._configurations = {trial.configuration for trial in self.trials}
        # A stored hash stays, since MLflow's run is known by it, but it may be of the files' earlier places.
        self._configurations |= {_configuration(trial.typed_settings()) for trial in _with_own_files(self.trials)}

    def close(self) -> None:
        self._trial_store.close()

    def _recall(self) -> list[Trial]:
        """Trials that stopped the sweep, or left it without a result, get another go: the cause may be mended."""
        plan, trials = self._plan, [trial.model_copy() for trial in self._trial_store.trials.values()]
        ended = [trial for trial in reversed(trials) if trial.state in ("complete", "pruned", "paused", "failed")]
        crashed = list(takewhile(lambda trial: trial.has_crashed, ended))
        if len(crashed) >= min(plan.config.sweep.max_failures, len(ended)):
            for trial in crashed:
                _reset(trial, trial.typed_settings())
        for trial in trials:
            if not ended and trial.reason == INFEASIBLE and (settings := plan.settle(trial.params)[0]):
                _reset(trial, settings)
            if trial.stage == FIRST_STAGE and (held := self._folder.state.identity.held_before):
                trial.params = plan.within(plan.stages[0], held | trial.params)
            # The data may have moved.
            if trial.settings and (trial.state in ("unfinished", "paused") or trial.provisional_after):
                trial.settings = trial.settings | {"data": plan.config.data.model_dump(mode="json")}
        _follow_own_files(plan, trials)
        self._trial_store.write(*trials)
        return trials

    def create(
        self, stage: str, point: Point, settings: Settings | None, reason: str | None, repeats: int | None
    ) -> Trial | None:
        """None if its configuration has had a trial. Without settings, it is skipped for the reason."""
        trial = Trial(number=len(self.trials), stage=stage, params=point, repeats=repeats, started=time.time())
        if settings is None:
            self.trials.append(trial)
            self._stop(trial, "skipped", reason or "")
            return trial
        trial.settings, trial.choices = settings.model_dump(mode="json"), self._plan.composer.choices(point)
        trial.configuration, trial.is_teacher = _configuration(settings), self._plan.is_budgeted and stage == TEACHING
        if trial.configuration in self._configurations and repeats is None:
            return None
        self._configurations.add(trial.configuration)
        self.trials.append(trial)
        self._trial_store.write(trial)
        return trial

    def add_costs(self, trial: Trial, costs: Metrics, machine: str) -> None:
        trial.costs, trial.timed_on = costs, machine

    def skip(self, trial: Trial, reason: str) -> None:
        trial.metrics = trial.metrics | trial.costs
        self._stop(trial, "skipped", reason)

    def begin(self, trial: Trial) -> None:
        """A worker takes it up."""
        if not trial.curves:
            trial.started = time.time()

    def add_epoch(self, trial: Trial, epoch: int, metrics: Metrics) -> None:
        """Not stored, since a checkpoint's epochs are reported again."""
        trial.curves = [*trial.curves[: epoch - 1], metrics]
        if epoch > trial.promoted_after:
            self._on_change(trial)

    def add_fold(self, trial: Trial, outcome: Outcome) -> None:
        """The last fold is stored with the trial's end."""
        # In the first release's folds, `seconds` is the wall time.
        trial.seconds = sum(fold.get("wall_seconds", fold["seconds"]) for fold in (*trial.folds, outcome.metrics))
        if not trial.folds or outcome.state != "complete":
            trial.reason, trial.metrics, trial.environment = outcome.reason, outcome.metrics, outcome.facts
        if (count := self._plan.config.data.folds) and outcome.state == "complete":
            trial.folds = [*trial.folds, outcome.metrics]
            if len(trial.folds) < count:
                self._store(trial)

    def add_lost_time(self, trial: Trial, seconds: float) -> None:
        trial.seconds += seconds

    def add_incident(self, trial: Trial, incident: str) -> None:
        trial.incidents = [*trial.incidents, incident]

    def conclude(self, trial: Trial, outcome: Outcome) -> None:
        """With the outcome over all its folds."""
        trial.metrics = outcome.metrics | trial.costs | {"wall_seconds": trial.seconds}
        self._stop(trial, outcome.state, trial.reason)

    def crash(self, trial: Trial, reason: str) -> None:
        trial.has_crashed = True
        self._stop(trial, "failed", reason)

    def start_over(self, trial: Trial, settings: Settings) -> None:
        _reset(trial, settings)
        self._store(trial)

    def prune(self, trial: Trial) -> None:
        self._stop(trial, "pruned", trial.reason)

    def promote(self, trial: Trial) -> None:
        """Halving lets it go on from its rung."""
        _move(trial, "unfinished")
        trial.promoted_after = len(trial.curves)
        self._trial_store.write(trial)

    def promote_provisionally(self, trial: Trial) -> None:
        """It goes on to its end before halving has judged it."""
        _move(trial, "unfinished")
        trial.provisional_after = len(trial.curves)
        self._trial_store.write(trial)

    def uphold(self, trial: Trial, next_rung: int) -> None:
        """Halving lets a provisional trial pass the rung at which it would have waited."""
        trial.promoted_after = trial.provisional_after
        trial.provisional_after = next_rung if next_rung < len(trial.curves) else 0
        self._store(trial)

    def revoke(self, trial: Trial) -> None:
        """A provisional trial has lost. Its record of that rung is gone, so it trains up to the rung again."""
        if self._folder.state.exported == trial.number:
            self._folder.state.exported = None
            self._folder.save()
        self._folder.checkpoint(trial.number).unlink(missing_ok=True)
        _reset(trial, trial.typed_settings())
        trial.provisional_after = 0
        self._store(trial)

    def _stop(self, trial: Trial, state: State, reason: str) -> None:
        _move(trial, state)
        trial.reason = reason
        if trial.settings:
            trial.environment = software() | trial.environment
        if state != "skipped" or not self._folder.state.has_trials:
            self._folder.state.has_trials = True
            self._folder.save()
        self._store(trial)

    def _store(self, trial: Trial) -> None:
        self._trial_store.write(trial)
        self._on_change(trial)
