"""Takes one trial through its folds and its mishaps on a worker."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from sweeps.cli.display import Display
from sweeps.config.settings import Config
from sweeps.executors.base import Worker
from sweeps.run.backbones import Backbones
from sweeps.run.folds import train_folds
from sweeps.run.lifecycle import INFEASIBLE, Lifecycle
from sweeps.run.recovery import Attempts, MemoryLimits
from sweeps.run.worker_pool import WorkerPool
from sweeps.store.folder import SweepFolder
from sweeps.store.records import Trial
from sweeps.tracking.store import without_credentials
from trainer.config.settings import Settings
from trainer.data.dataset import Dataset
from trainer.errors import WorkerError
from trainer.own_code.settings import References, fingerprint, references
from trainer.progress import Progress, silent
from trainer.scoring.metrics import Metrics
from trainer.worker.protocol import Decision, Job, Outcome, Report


@dataclass
class Runner:
    config: Config
    dataset: Dataset
    folder: SweepFolder
    pool: WorkerPool
    display: Display
    lifecycle: Lifecycle
    limits: MemoryLimits = field(default_factory=MemoryLimits)
    backbones: Backbones = field(default_factory=Backbones)

    def job(self, trial: Trial, files: Path) -> Job:
        sweep, shared = self.config.sweep, self.config.cache.open() if self.config.cache.share else None
        weights = self.folder.weights(trial.number)
        job = Job(trial.typed_settings(), self.dataset, shared, files, weights, sweep.max_flops, sweep.max_memory_gb)
        own_code = self._fingerprint(references(job.settings))
        return replace(job, backbone_definition=self.backbones.expected(trial), own_code=own_code)

    @cached_property
    def _fingerprint(self) -> Callable[[References], str]:
        return cache(fingerprint)

    def try_own_code(self, settings: Settings, worker: Worker) -> None:
        job = Job(settings, self.dataset, self.config.cache.open(), self.folder.files(0))
        self.run(worker, "check", replace(job, own_code=self._fingerprint(references(settings))), self.display.progress)

    def run(self, worker: Worker, task: str, job: Job, progress: Progress, report: Report | None = None) -> Any:
        with self.pool.away():
            result = worker.run(task, job, progress, report)
            if job.cache is None:
                worker.restart()
        return result

    def confirm_backbone(self, witness: Trial, worker: Worker) -> None:
        job = self.job(witness, self.folder.files(witness.number))
        self.backbones.confirm(witness, self.run(worker, "identify", job, self.display.progress))

    def train(self, worker: Worker, trial: Trial, decision: Callable[[Trial], Decision]) -> None:
        """From its checkpoint, if it has one, until it ends or `decision` names a state to stop in."""

        def decide(epoch: int, metrics: Metrics) -> Decision:
            self.lifecycle.add_epoch(trial, epoch, metrics)
            return decision(trial)

        self.lifecycle.begin(trial)
        attempts, train_fold = Attempts(), partial(self._train_fold, worker, trial)
        while trial.state == "unfinished" and self._fit_in_memory(trial):
            try:
                self.lifecycle.conclude(trial, train_folds(train_fold, trial.typed_settings(), decide, trial.folds))
            except WorkerError as error:
                self._keep_log(trial, error.log, str(error))
                self.limits.has_run_out |= error.maybe_memory
                match attempts.after(error, had_fitted=bool(trial.curves)):
                    case "retry":
                        self._tell_of(trial, f"{error}; trying once more")
                    case "shrink":
                        self.limits.learn(trial.typed_settings())
                    case "fail":
                        log = self.folder.log(trial.number)
                        self.lifecycle.crash(trial, f"{without_credentials(str(error))} (log: {log})")

    def _fit_in_memory(self, trial: Trial) -> bool:
        """Another micro-batch size is another result, so the trial starts over with it."""
        settings = trial.typed_settings()
        if (fitted := self.limits.fitted(settings)) is None:
            self.lifecycle.skip(trial, INFEASIBLE)
        elif fitted != settings:
            sizes = fitted.input
            self._tell_of(trial, f"memory is short; batches of {sizes.batch_size} run {sizes.images_at_once} at a time")
            self.lifecycle.start_over(trial, fitted)
        return fitted is not None

    def _tell_of(self, trial: Trial, incident: str) -> None:
        self.lifecycle.add_incident(trial, without_credentials(incident))
        self.display.note(f"Trial {trial.number}: {trial.incidents[-1]}.")

    def _keep_log(self, trial: Trial, log: str, cause: str) -> None:
        path = self.folder.log(trial.number)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            file.write(without_credentials(f"{log}{cause}\n\n"))

    def _train_fold(self, worker: Worker, trial: Trial, fold: int, decide: Report) -> Outcome:
        is_shown = self.pool.size == 1
        job = self.job(trial, self.folder.files(trial.number))
        weights = None if fold or trial.repeats is not None or trial.is_probe else job.weights
        job = replace(job, checkpoint=self.folder.checkpoint(trial.number), fold=fold, weights=weights)
        # Whoever else is on a worker's GPU is among the sweep's workers.
        neighbours = self.config.executor.workers or self.config.executor.workers_per_gpu
        job = replace(job, device_share=0 if self.limits.has_run_out else 1 / neighbours)

        def report(epoch: int, metrics: Metrics) -> Decision:
            with self.pool.turn:
                if is_shown:
                    self.display.epoch_ended(epoch, metrics)
                return decide(epoch, metrics)

        if is_shown:
            self.display.trial_started(trial, job.settings.epochs)
        started = time.monotonic()
        try:
            outcome: Outcome = self.run(worker, "train", job, self.display.progress if is_shown else silent, report)
        except WorkerError:
            self.lifecycle.add_lost_time(trial, time.monotonic() - started)
            raise
        self.backbones.admit(trial, outcome.facts)
        seconds = outcome.seconds_before + time.monotonic() - started
        outcome = replace(outcome, metrics={"seconds": seconds} | outcome.metrics | {"wall_seconds": seconds})
        if outcome.predictions and outcome.state == "complete":
            outcome.predictions.save(self.folder.predictions(trial.number, fold))
        if outcome.left_out and not fold:
            outcome.left_out.save(self.folder.left_out(trial.number))
        if outcome.state == "failed":
            self._keep_log(trial, outcome.log, outcome.reason)
        self.lifecycle.add_fold(trial, outcome)
        return outcome
