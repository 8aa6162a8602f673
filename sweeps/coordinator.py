"""Runs a plan: asks for points, has them trained, records the outcomes and saves the winner."""

import time
from typing import Any

from sweeps.auto import Planner
from sweeps.display import Display
from sweeps.estimate import Speed
from sweeps.executor import LocalWorker
from sweeps.folder import open_sweep
from sweeps.halving import next_round
from sweeps.plan import FIRST_STAGE, Plan
from sweeps.preparation import prepare
from sweeps.records import Trial, pareto_front, ranked
from sweeps.result import Result
from sweeps.runner import Runner
from sweeps.runs import SweepRuns
from sweeps.space import Point
from sweeps.store import Store
from sweeps.study import Search, open_storage
from sweeps.tracking import Courier
from trainer.cache import digest
from trainer.errors import InputError

KEPT_WEIGHTS = 3
SECONDS_BETWEEN_UPDATES = 2


class Stopped(Exception):
    """The sweep ends before its plan does."""


def _configuration(settings: dict[str, Any]) -> str:
    return digest({section: values for section, values in settings.items() if section != "data"})


class Coordinator:
    def __init__(self, plan: Plan, runner: Runner, started: float) -> None:
        self._plan, self._runner, self._folder, self._display = plan, runner, runner.folder, runner.display
        self._config, self._objective = plan.config, plan.config.objective[0]
        self._deadline = started + (plan.config.sweep.timeout or float("inf"))
        storage = open_storage(self._folder.study)
        self._searches = [Search(storage, plan, stage) for stage in plan.stages]
        self._trials = sorted((t for search in self._searches for t in search.trials), key=lambda t: t.number)
        self._configurations = {_configuration(trial.settings) for trial in self._trials if trial.settings}
        self._store, self._courier = Store(self._config), Courier()
        self._runs = SweepRuns(self._store, plan, runner.dataset, self._folder)
        self._planner = Planner(plan, runner.dataset, self._trials, self._deadline) if plan.is_budgeted else None
        self._last_update = started

    def run(self) -> Result:
        status, stopped, cache = "FAILED", None, self._config.cache.open()
        try:
            self._begin_tracking()
            self._display.begin(self._folder, self._plan, self._trials)
            try:
                for search in self._searches:
                    self._search(search)
            except Stopped as reason:
                stopped = str(reason)
            self._courier.send(self._runs.summarise, self._trials)
            if best := next(iter(ranked(self._trials, self._objective)), None):
                self._runner.export(best)
                self._courier.send(self._runs.crown, best, self._folder.state.test)
                status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            self._runner.worker.stop()
            self._courier.send(self._runs.end, status)
            self._courier.close()
        if self._config.cache.share:
            Speed.recall(cache).updated(self._trials).remember(cache)
        undelivered = str(self._store.unreachable(error)) if (error := self._courier.error) else None
        dataset = self._runner.dataset
        return Result(self._plan, dataset, self._folder, self._trials, best, self._runs, stopped, undelivered)

    def _begin_tracking(self) -> None:
        is_new_here = self._store.is_default and not self._store.database.exists()
        self._courier.send(self._runs.begin, [trial.model_copy() for trial in self._trials])
        # A database that is being made in a folder we can write to has no surprises; any other store is checked first.
        if not is_new_here or self._config.tracking.artifacts:
            self._courier.wait()
        if error := self._courier.error:
            raise error if isinstance(error, InputError) else self._store.unreachable(error)

    def _search(self, search: Search) -> None:
        if self._planner:
            self._spend_budget(search, self._planner)
            return
        starts: list[Point] = [{}]
        if search.stage.from_best:
            leaders = ranked([trial for trial in self._trials if trial.stage == FIRST_STAGE], self._objective)
            if not leaders:
                raise Stopped(f"No trial of the first stage succeeded, so {search.stage.name} has no start.")
            starts = [leader.params for leader in leaders[: search.stage.from_best]]
        for start in starts:
            for point in search.proposals(start):
                self._stop_if_due(search)
                self._try(search, point)
        while any(trial.state == "paused" for trial in search.trials):
            losers, survivors = next_round(search.trials, self._objective, self._config.sweep.prune_after)
            for trial in losers:
                trial.state = "pruned"
                self._record(search, trial)
            for trial in survivors:
                self._stop_if_due(search)
                self._runner.train(trial, lambda trial: self._verdict(search, trial))
                self._record(search, trial)

    def _spend_budget(self, search: Search, planner: Planner) -> None:
        state, budget = self._folder.state, self._config.sweep.timeout or 0
        if budget > state.budget_spent:
            for point in search.adopt(planner.points()):
                self._stop_if_crashing()
                self._try(search, point)
            state.budget_spent = budget
            self._folder.save()

    def _stop_if_crashing(self) -> None:
        if (crashes := self._runner.crashes_in_a_row) >= self._config.sweep.max_failures:
            raise Stopped(f"Stopped after {crashes} crashes in a row. The last: {self._trials[-1].reason}")

    def _stop_if_due(self, search: Search) -> None:
        """A sweep that runs out of time still ends with a model."""
        self._stop_if_crashing()
        if time.monotonic() < self._deadline:
            return
        if not ranked(self._trials, self._objective) and (paused := ranked(search.trials, self._objective, "paused")):
            self._runner.train(paused[0], lambda trial: None)
            self._record(search, paused[0])
        if ranked(self._trials, self._objective):
            raise Stopped("Stopped at sweep.timeout. The same command goes on from here.")

    def _try(self, search: Search, point: Point) -> None:
        trial = Trial(number=len(self._trials), stage=search.stage.name, params=point, started=time.time())
        settings, reason = self._plan.settle(point)
        if settings is None:
            trial.state, trial.reason = "skipped", reason or ""
        else:
            trial.settings, trial.choices = settings.model_dump(mode="json"), self._plan.composer.choices(point)
            if (configuration := _configuration(trial.settings)) in self._configurations:
                search.pass_over()
                return
            self._configurations.add(configuration)
            self._runner.train(trial, lambda trial: self._verdict(search, trial))
        self._trials.append(trial)
        self._record(search, trial)

    def _verdict(self, search: Search, trial: Trial) -> Any:
        if time.monotonic() - self._last_update > SECONDS_BETWEEN_UPDATES:
            self._last_update = time.monotonic()
            self._courier.send(self._runs.update_trial, trial.model_copy())
        return self._planner.verdict(trial) if self._planner else search.verdict(trial.curves)

    def _record(self, search: Search, trial: Trial) -> None:
        if not self._folder.state.has_trials:
            self._folder.state.has_trials = True
            self._folder.save()
        search.tell(trial)
        self._courier.send(self._runs.record, trial.model_copy())
        self._display.trial_ended(trial)
        leaders = ranked(self._trials, self._objective)[:KEPT_WEIGHTS]
        front = pareto_front(self._trials, self._config.objective) if len(self._config.objective) > 1 else []
        weights = [self._folder.weights(kept.number) for kept in leaders + front]
        paused = [self._folder.checkpoint(t.number, len(t.curves)) for t in self._trials if t.state == "paused"]
        self._folder.keep_weights(weights + paused)


def run_sweep(plan: Plan, worker: LocalWorker, display: Display) -> Result:
    dataset = prepare(plan, display)
    with open_sweep(plan, dataset) as folder:
        return Coordinator(plan, Runner(plan.config, dataset, folder, worker, display), worker.created).run()
