"""A sweep's trials in an Optuna storage, one study for each stage. Each write is whole or absent."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.exceptions import DuplicatedStudyError
from optuna.storages import BaseStorage, RDBStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from sweeps.search.space import Dimension
from sweeps.store.optuna_private import add_choices, replace_curve
from sweeps.store.records import Trial
from trainer.config.settings import MEASURED_COSTS
from trainer.scoring.metrics import is_minimised, metric_name

_RECORD = "record"
_SPARE = " (being rewritten)"
# A skipped point counts as pruned at once, which TPE takes as the worst result and steers away from.
_STATES = {
    "unfinished": TrialState.RUNNING,
    "paused": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "skipped": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}

optuna.logging.set_verbosity(optuna.logging.ERROR)


def directions(objectives: Sequence[str]) -> list[StudyDirection]:
    return [StudyDirection.MINIMIZE if is_minimised(name) else StudyDirection.MAXIMIZE for name in objectives]


def ending(trial: Trial, objectives: Sequence[str]) -> tuple[TrialState, list[float] | None]:
    """The state and the values that Optuna has for a trial. A probe's latency and size are not measured."""
    metrics = dict.fromkeys(MEASURED_COSTS, math.inf) | trial.metrics
    values = [metrics[metric_name(name)] for name in objectives] if trial.state == "complete" else None
    return _STATES[trial.state], values


def distribution(dimension: Dimension) -> BaseDistribution:
    if not (dimension.bounds or dimension.ordered):
        return CategoricalDistribution(dimension.values)
    kind: Any = IntDistribution if dimension.is_integer else FloatDistribution
    return kind(*sorted(dimension.extremes()), log=dimension.log)


def _as_choice(value: Any) -> Any:
    return "+".join(map(str, value)) if isinstance(value, list | tuple) else value


def _stored(storage: BaseStorage, study: str) -> list[FrozenTrial]:
    try:
        return storage.get_all_trials(storage.get_study_id_from_name(study), deepcopy=False)
    except KeyError:
        return []


def read_trials(storage: BaseStorage, prefix: str = "") -> list[Trial]:
    names = [study.study_name for study in storage.get_all_studies() if study.study_name.startswith(prefix)]
    # A spare holds what its study is to become, so it is read last.
    stored = [trial for name in sorted(names, key=lambda n: n.endswith(_SPARE)) for trial in _stored(storage, name)]
    records = {record["number"]: record for trial in stored if (record := trial.user_attrs.get(_RECORD))}
    return [Trial.model_validate(records[number]) for number in sorted(records)]


class TrialStore:
    """`spaces` has each stage's dimensions. `prefix` starts the studies' names, in a storage that sweeps share."""

    def __init__(
        self, url: str, spaces: Mapping[str, Sequence[Dimension]], objectives: Sequence[str], prefix: str = ""
    ) -> None:
        self._storage, self._objectives, self._prefix = RDBStorage(url), objectives, prefix
        self._distributions = {stage: {d.key: distribution(d) for d in space} for stage, space in spaces.items()}
        self.trials = {trial.number: trial for trial in read_trials(self._storage, prefix)}
        """As they are stored."""
        self._choices: dict[str, dict[str, CategoricalDistribution]] = defaultdict(dict)
        """By stage, the values so far of the keys that are in no space, such as those that `sweep=auto` sets."""
        self._ids: dict[int, int] = {}
        """Optuna's own, of the trials that it still lets us change."""
        for stage in {trial.stage for trial in self.trials.values()}:
            stored = [trial for trial in _stored(self._storage, prefix + stage) if _RECORD in trial.user_attrs]
            if _stored(self._storage, prefix + stage + _SPARE) or not self._is_current(stage, stored):
                self._rewrite(stage)
                continue
            for trial in stored:
                if not trial.state.is_finished():
                    number, study = trial.user_attrs[_RECORD]["number"], self._study(stage)
                    self._ids[number] = self._storage.get_trial_id_from_study_id_trial_number(study, trial.number)
                    self._finish(self.trials[number])

    def close(self) -> None:
        self._storage.engine.dispose()

    def _curve(self, trial: Trial) -> list[float]:
        metric = metric_name(self._objectives[0])
        return [epoch.get(metric, math.nan) for epoch in trial.curves]

    def _space(self, trial: Trial) -> dict[str, BaseDistribution]:
        known = self._choices[trial.stage] | self._distributions.get(trial.stage, {})
        return {key: known[key] for key in trial.params}

    def _learn_choices(self, trial: Trial) -> dict[str, CategoricalDistribution]:
        """Returns the lists that it has made longer."""
        known, longer = self._choices[trial.stage], dict[str, CategoricalDistribution]()
        for key in trial.params.keys() - self._distributions.get(trial.stage, {}).keys():
            earlier, value = known[key].choices if key in known else (), _as_choice(trial.params[key])
            if value not in earlier:
                known[key] = CategoricalDistribution((*earlier, value))
                longer |= {key: known[key]} if earlier else {}
        return longer

    def _learn_all_choices(self, stage: str) -> None:
        self._choices[stage] = {}
        for _, trial in sorted(self.trials.items()):
            if trial.stage == stage:
                self._learn_choices(trial)

    def _is_current(self, stage: str, stored: Sequence[FrozenTrial]) -> bool:
        """Not if the space has grown, or if a release wrote it that kept no curves."""
        self._learn_all_choices(stage)
        pairs = ((own, self.trials[own.user_attrs[_RECORD]["number"]]) for own in stored)
        return all(
            own.distributions == self._space(trial) and len(own.intermediate_values) == len(trial.curves)
            for own, trial in pairs
        )

    def write(self, *trials: Trial) -> None:
        ended: set[str] = set()
        for trial in trials:
            before = self.trials.get(trial.number)
            if before == trial:
                continue
            self.trials[trial.number] = trial.model_copy()
            if before is None:
                study = self._study(trial.stage)
                for key, choices in self._learn_choices(trial).items():
                    add_choices(self._storage, study, key, choices)
                self._ids[trial.number] = self._add(study, trial)
            elif _STATES[before.state].is_finished() or before.params != trial.params:
                ended.add(trial.stage)
            else:
                self._storage.set_trial_user_attr(self._ids[trial.number], _RECORD, trial.model_dump(mode="json"))
                if before.curves != trial.curves:
                    replace_curve(self._storage, self._ids[trial.number], self._curve(trial))
                self._finish(trial)
        for stage in ended:
            self._rewrite(stage)

    def _study(self, name: str) -> int:
        with suppress(KeyError):
            return self._storage.get_study_id_from_name(self._prefix + name)
        with suppress(DuplicatedStudyError):
            self._storage.create_new_study(directions(self._objectives), self._prefix + name)
        return self._storage.get_study_id_from_name(self._prefix + name)

    def _add(self, study: int, trial: Trial) -> int:
        state, values = ending(trial, self._objectives)
        space = self._space(trial)
        frozen = optuna.trial.create_trial(
            state=state,
            values=values,
            params={key: _as_choice(trial.params[key]) for key in space},
            intermediate_values=dict(enumerate(self._curve(trial), 1)),
            distributions=space,
            user_attrs={_RECORD: trial.model_dump(mode="json")},
        )
        frozen.datetime_start = datetime.fromtimestamp(trial.started) if trial.started else datetime.now()
        if state.is_finished():
            frozen.datetime_complete = frozen.datetime_start + timedelta(seconds=trial.seconds)
        return self._storage.create_new_trial(study, frozen)

    def _finish(self, trial: Trial) -> None:
        if _STATES[trial.state].is_finished():
            self._storage.set_trial_state_values(self._ids[trial.number], *ending(trial, self._objectives))

    def _rewrite(self, stage: str) -> None:
        """Optuna changes neither a finished trial nor a list of choices. At any moment, one study has every trial."""
        trials = [trial for _, trial in sorted(self.trials.items()) if trial.stage == stage]
        spare = self._study(stage + _SPARE)
        for trial in trials:
            self._add_record(spare, trial)
        self._storage.delete_study(self._study(stage))
        study = self._study(stage)
        self._learn_all_choices(stage)
        self._ids |= {trial.number: self._add(study, trial) for trial in trials}
        self._storage.delete_study(spare)

    def _add_record(self, study: int, trial: Trial) -> None:
        record = {_RECORD: trial.model_dump(mode="json")}
        self._storage.create_new_trial(study, optuna.trial.create_trial(state=TrialState.FAIL, user_attrs=record))
