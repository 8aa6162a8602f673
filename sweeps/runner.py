"""Hands one trial to the worker and fills in its record from what comes back."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sweeps.display import Display
from sweeps.environment import software
from sweeps.executor import LocalWorker
from sweeps.folder import SweepFolder
from sweeps.records import Trial
from sweeps.settings import Config
from trainer.data.dataset import Dataset
from trainer.errors import WorkerError
from trainer.job import Job, Outcome
from trainer.metrics import Metrics


@dataclass
class Runner:
    config: Config
    dataset: Dataset
    folder: SweepFolder
    worker: LocalWorker
    display: Display
    crashes_in_a_row: int = 0

    def _job(self, trial: Trial, files: Path) -> Job:
        cache, sweep = self.config.cache, self.config.sweep
        shared = cache.open() if cache.share else None
        weights = self.folder.weights(trial.number)
        return Job(trial.typed_settings(), self.dataset, shared, files, weights, sweep.max_flops, sweep.max_memory_gb)

    def train(self, trial: Trial, verdict: Callable[[Trial], Any]) -> None:
        """From its start, or from where it was paused, until it ends or `verdict` names a state to stop in."""
        folder, started = self.folder, time.monotonic()
        job = replace(self._job(trial, folder.files(trial.number)), pause_to=folder.checkpoint(trial.number))
        if trial.curves:
            job = replace(job, resume_from=folder.checkpoint(trial.number, len(trial.curves)))
        else:
            folder.clear_trial(trial.number)

        def report(epoch: int, metrics: Metrics) -> Any:
            trial.curves = [*trial.curves, metrics]
            self.display.epoch_ended(epoch, metrics)
            return verdict(trial)

        self.display.trial_started(trial, job.settings.train.epochs)
        try:
            outcome = self.worker.train(job, report, self.display.progress)
            self.crashes_in_a_row = 0
        except WorkerError as error:
            job.folder.mkdir(parents=True, exist_ok=True)
            (job.folder / "worker.log").write_text(error.log, encoding="utf-8")
            outcome = Outcome("failed", f"{error} (log: {job.folder / 'worker.log'})")
            self.crashes_in_a_row += 1
        if outcome.state == "paused":
            # Under a name of its own, so that the last checkpoint stands until the record has moved on.
            folder.checkpoint(trial.number).replace(folder.checkpoint(trial.number, len(trial.curves)))
        if job.cache is None:
            self.worker.stop()
        trial.state, trial.reason = outcome.state, outcome.reason
        trial.seconds += time.monotonic() - started
        trial.metrics = outcome.metrics | {"seconds": trial.seconds}
        trial.environment = software() | outcome.facts

    def export(self, best: Trial) -> None:
        folder = self.folder
        if folder.state.exported == best.number and folder.model.exists():
            return
        partial = folder.model.with_suffix(".partial")
        test = self.worker.export(self._job(best, partial), self.display.progress)
        shutil.rmtree(folder.model, ignore_errors=True)
        partial.rename(folder.model)
        folder.state.exported, folder.state.test = best.number, test
        folder.save()
