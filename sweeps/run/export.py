"""Has the winner's model saved, checked and scored. It takes the place of the last one only once it is whole."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweeps.executors.base import Worker
from sweeps.run.delivery import deliver
from sweeps.run.gauge import Gauge
from sweeps.run.runner import Runner
from sweeps.store.folder import SweepFolder
from sweeps.store.records import Trial
from trainer.durable import flush
from trainer.errors import InputError, WorkerError
from trainer.explain.mistakes import MAPS_FILE
from trainer.scoring.metrics import score
from trainer.scoring.predictions import Predictions
from trainer.worker.definition import DEFINITION
from trainer.worker.protocol import Job, Report, Validated

_COARSEST = "mixed_bfloat16"
_SECONDS_FOR_THE_REPORT = 2


def _of_second_run(folder: SweepFolder, trial: Trial) -> Path:
    return folder.predictions(trial.number, 0).with_suffix(".again.npz")


def checked(job: Job, folder: SweepFolder, trial: Trial) -> Job:
    """A job that saves the trial's model, with what that model is checked against."""
    path, precision = folder.predictions(trial.number, 0), trial.environment["precision"]
    if (again := _of_second_run(folder, trial)).exists():
        path, precision = again, _COARSEST
    elif not path.exists():
        raise InputError(f"{path} is missing, so the model of trial {trial.number} cannot be checked. Restore it.")
    validated = Validated(trial.number, Predictions.load(path), precision)
    definition = job.backbone_definition or trial.environment.get(DEFINITION, "")
    return replace(job, validated=validated, backbone_definition=definition)


def _with_one_retry(runner: Runner, worker: Worker, task: str, job: Job, report: Report | None = None) -> Any:
    try:
        return runner.run(worker, task, job, runner.display.progress, report)
    except WorkerError as error:
        runner.display.note(f"While saving the best model, {error}; trying once more.")
        return runner.run(worker, task, job, runner.display.progress, report)


def train_again(runner: Runner, worker: Worker, trial: Trial) -> None:
    """Another device may end elsewhere, so these weights get predictions of their own."""
    folder = runner.folder
    runner.display.note(f"The weights of trial {trial.number} are not kept, so it is trained again.")
    job = runner.job(trial, folder.files(trial.number))
    outcome = _with_one_retry(runner, worker, "train", job, lambda epoch, _: trial.stop_at(epoch))
    if outcome.state != "complete":
        raise InputError(f"Trained again, trial {trial.number} did not complete: {outcome.reason}")
    outcome.predictions.save(_of_second_run(folder, trial))


def export_winner(runner: Runner, gauge: Gauge, best: Trial, worker: Worker, seconds_left: Callable[[], float]) -> None:
    folder, state, draft = runner.folder, runner.folder.state, runner.folder.model.with_suffix(".partial")
    if not folder.weights(best.number).exists():
        train_again(runner, worker, best)
    job = replace(runner.job(best, draft), temperature=best.metrics.get("temperature", 1))
    job = replace(job, seconds_for_maps=seconds_left() - _SECONDS_FOR_THE_REPORT)
    shutil.rmtree(draft, ignore_errors=True)
    try:
        test = _with_one_retry(runner, worker, "export", checked(job, folder, best))
        if runner.config.sweep.has_limits:
            test = deliver(runner, gauge, worker, best, job, test)
    except InputError:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    if (maps := draft / MAPS_FILE).exists():
        maps.replace(folder.heat_maps(best.number))
    for path in draft.iterdir():
        flush(path)
    if test and state.exported != best.number:  # Saving the same model again tells nothing new.
        state.count_test_scoring()
    state.exported = None
    folder.save()
    shutil.rmtree(folder.model, ignore_errors=True)
    draft.rename(folder.model)
    if test:
        test.save(folder.test_predictions)
    state.exported, state.test = best.number, test and score(test)
    folder.save()
