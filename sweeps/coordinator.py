"""Runs a plan: asks for points, hands them to the worker, records the outcomes and saves the winner."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from sweeps.display import Display
from sweeps.environment import software
from sweeps.executor import LocalWorker
from sweeps.folder import SweepFolder, open_sweep
from sweeps.plan import FIRST_STAGE, Plan
from sweeps.preparation import prepare
from sweeps.records import Trial, pareto_front, ranked
from sweeps.result import Result
from sweeps.runs import SweepRuns
from sweeps.space import Point
from sweeps.store import Store
from sweeps.study import Search, open_storage
from sweeps.tracking import Courier
from trainer.cache import digest
from trainer.config import Settings
from trainer.data.dataset import Dataset
from trainer.errors import InputError, WorkerError
from trainer.job import Job, Outcome
from trainer.metrics import Metrics

KEPT_WEIGHTS = 3
SECONDS_BETWEEN_UPDATES = 2


@dataclass
class Coordinator:
    plan: Plan
    dataset: Dataset
    folder: SweepFolder
    worker: LocalWorker
    display: Display
    deadline: float

    def __post_init__(self) -> None:
        self._config, self._objective = self.plan.config, self.plan.config.objective[0]
        storage = open_storage(self.folder.study)
        self._searches = [Search(storage, self.plan, stage) for stage in self.plan.stages]
        self._trials = sorted((t for search in self._searches for t in search.trials), key=lambda t: t.number)
        self._configurations = {self._configuration(trial.settings) for trial in self._trials if trial.settings}
        self._store, self._courier = Store(self._config), Courier()
        self._runs = SweepRuns(self._store, self.plan, self.dataset, self.folder)
        self._crashes = 0

    def run(self) -> Result:
        status = "FAILED"
        try:
            self._begin_tracking()
            self.display.begin(self.folder, self.plan, self._trials)
            stopped = self._search()
            self._courier.send(self._runs.summarise, self._trials)
            if best := next(iter(ranked(self._trials, self._objective)), None):
                self._export(best)
                self._courier.send(self._runs.crown, best, self.folder.state.test)
                status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            self.worker.stop()
            self._courier.send(self._runs.end, status)
            self._courier.close()
        undelivered = str(self._store.unreachable(error)) if (error := self._courier.error) else None
        return Result(self.plan, self.dataset, self.folder, self._trials, best, self._runs, stopped, undelivered)

    def _begin_tracking(self) -> None:
        is_new_here = self._store.is_default and not self._store.database.exists()
        self._courier.send(self._runs.begin, list(self._trials))
        # A database that is being made in a folder we can write to has no surprises; any other store is checked first.
        if not is_new_here or self._config.tracking.artifacts:
            self._courier.wait()
        if error := self._courier.error:
            raise error if isinstance(error, InputError) else self._store.unreachable(error)

    def _search(self) -> str | None:
        """Returns why the sweep ended before its plan did."""
        for search in self._searches:
            start: Point = {}
            if search.stage.from_best:
                leaders = ranked([trial for trial in self._trials if trial.stage == FIRST_STAGE], self._objective)
                if not leaders:
                    return f"No trial of the first stage succeeded, so {search.stage.name} has no start."
                start = leaders[0].params
            for point in search.proposals(start):
                if reason := self._reason_to_stop():
                    search.pass_over()
                    return reason
                self._try(search, point)
        return None

    def _reason_to_stop(self) -> str | None:
        if self._crashes >= self._config.sweep.max_failures:
            return f"Stopped after {self._crashes} crashes in a row. The last: {self._trials[-1].reason}"
        if time.monotonic() > self.deadline and any(trial.state == "complete" for trial in self._trials):
            return "Stopped at sweep.timeout. The same command goes on from here."
        return None

    @staticmethod
    def _configuration(settings: dict) -> str:
        return digest({section: values for section, values in settings.items() if section != "data"})

    def _try(self, search: Search, point: Point) -> None:
        trial = Trial(number=len(self._trials), stage=search.stage.name, params=point, started=time.time())
        settings, reason = self.plan.settle(point)
        if settings is None:
            trial.state, trial.reason = "skipped", reason or ""
        else:
            trial.settings, trial.choices = settings.model_dump(mode="json"), self.plan.composer.choices(point)
            if (configuration := self._configuration(trial.settings)) in self._configurations:
                search.pass_over()
                return
            self._configurations.add(configuration)
            self._train(search, trial, settings)
        search.tell(trial)
        self._trials.append(trial)
        self._courier.send(self._runs.end_trial, trial)
        self.display.trial_ended(trial)
        leaders = ranked(self._trials, self._objective)[:KEPT_WEIGHTS]
        front = pareto_front(self._trials, self._config.objective) if len(self._config.objective) > 1 else []
        self.folder.keep_weights(kept.number for kept in leaders + front)

    def _job(self, number: int, settings: Settings, folder: Path) -> Job:
        cache, sweep = self._config.cache, self._config.sweep
        shared = cache.open() if cache.share else None
        weights = self.folder.weights(number)
        return Job(settings, self.dataset, shared, folder, weights, sweep.max_flops, sweep.max_memory_gb)

    def _train(self, search: Search, trial: Trial, settings: Settings) -> None:
        last_update = time.monotonic()

        def report(epoch: int, metrics: Metrics) -> bool:
            nonlocal last_update
            trial.curves = [*trial.curves, metrics]
            self.display.epoch_ended(epoch, metrics)
            if time.monotonic() - last_update > SECONDS_BETWEEN_UPDATES:
                last_update = time.monotonic()
                self._courier.send(self._runs.update_trial, trial.model_copy())
            return search.goes_on(trial.curves)

        self.display.trial_started(trial, settings.train.epochs)
        self.folder.clear_trial(trial.number)
        job = self._job(trial.number, settings, self.folder.files(trial.number))
        try:
            outcome = self.worker.train(job, report, self.display.progress)
            self._crashes = 0
        except WorkerError as error:
            job.folder.mkdir(parents=True, exist_ok=True)
            (job.folder / "worker.log").write_text(error.log, encoding="utf-8")
            outcome = Outcome("failed", f"{error} (log: {job.folder / 'worker.log'})")
            self._crashes += 1
        if job.cache is None:
            self.worker.stop()
        trial.state, trial.reason, trial.seconds = outcome.state, outcome.reason, time.time() - trial.started
        trial.metrics = outcome.metrics | {"seconds": trial.seconds}
        trial.environment = software() | outcome.facts

    def _export(self, best: Trial) -> None:
        folder = self.folder
        if folder.state.exported == best.number and folder.model.exists():
            return
        partial = folder.model.with_suffix(".partial")
        test = self.worker.export(self._job(best.number, best.typed_settings(), partial), self.display.progress)
        shutil.rmtree(folder.model, ignore_errors=True)
        partial.rename(folder.model)
        folder.state.exported, folder.state.test = best.number, test
        folder.save()


def run_sweep(plan: Plan, worker: LocalWorker, display: Display) -> Result:
    deadline = time.monotonic() + (plan.config.sweep.timeout or float("inf"))
    dataset = prepare(plan, display)
    with open_sweep(plan, dataset) as folder:
        return Coordinator(plan, dataset, folder, worker, display, deadline).run()
