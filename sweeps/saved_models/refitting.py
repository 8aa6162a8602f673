"""Trains a trial's settings once more, on all labelled images. Nothing is left to judge by, so it follows the trial."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sweeps.cli.display import Display
from sweeps.config.settings import Places
from sweeps.executors.base import Worker
from sweeps.executors.choice import open_executor
from sweeps.executors.local import LocalWorker
from sweeps.run.preparation import read_data
from sweeps.run.worker_pool import Task, WorkerPool
from sweeps.saved_models.derived import held, settings_now
from sweeps.saved_models.finding import REFIT
from sweeps.store.references import Reference, find_trial
from trainer.config.settings import Settings
from trainer.data.dataset import Dataset
from trainer.data.listing import TRAIN
from trainer.durable import flush
from trainer.errors import InputError
from trainer.export.model_files import read_model, write_card
from trainer.export.seen import Seen
from trainer.own_code.settings import FACT, fingerprint, references
from trainer.scoring.metrics import Metrics
from trainer.text import some
from trainer.worker.definition import DEFINITION
from trainer.worker.protocol import Decision, Followed, Job, Validated


@dataclass(frozen=True)
class Refit:
    sweep: str
    trial: int
    model: Path
    """Its folder."""
    images: int
    classes: list[str]
    epochs: int
    temperature: float
    """The trial's."""
    scores: dict[str, Any]
    """The sweep's, on `validation` and `test`. No image is left to score this model on."""
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"model": str(self.model)}


def _for_all_images(settings: Settings) -> Settings:
    """Without given splits, no image is left out for leaking into one."""
    values = {
        "data": settings.data.model_copy(update={"resplit": True, "folds": None, "test_fraction": 0.0}),
        "train": settings.train.model_copy(update={"sample": None, "metrics": None}),  # No image is left for them.
        "objective": ("accuracy",) if settings.solves else settings.objective,
    }
    if settings.fits_on_validation:  # The training split has those images already.
        values["head"] = settings.head.model_copy(update={"fit_on": "train"})
    return settings.model_copy(update=values)


def _changes(dataset: Dataset, source: Reference) -> list[str]:
    """What makes the sweep's scores say less of this model."""
    folder, notes = source.folder, []
    if added := [name for name in dataset.classes if name not in folder.state.data["classes"]]:
        notes.append(f"The sweep did not have {some(added)}, so neither its scores nor its calibration cover them.")
    if (then := folder.assignment()) and (new := int(np.isin(dataset.assignment.marks, then.marks, invert=True).sum())):
        notes.append(f"Images that the sweep did not use: {new:,}.")
    return notes


def _train_and_save(worker: Worker, job: Job, source: Reference, staging: Path, display: Display) -> None:
    trial, epochs = source.trial, int(source.trial.metrics["best_epoch"])

    def report(epoch: int, _: Metrics) -> Decision:
        display.progress("Epochs", epoch, epochs)
        return "complete" if epoch >= epochs else None

    outcome = worker.run("train", job, display.progress, report)
    if outcome.state != "complete":
        raise InputError(f"On all images, trial {trial.number} did not complete: {outcome.reason}")
    validated = Validated(trial.number, outcome.predictions, outcome.facts["precision"])
    worker.run("export", replace(job, folder=staging / "model", checkpoint=None, validated=validated), display.progress)


def refit(target: str | None, places: Places, moved: Mapping[str, Any], worker: LocalWorker, display: Display) -> Refit:
    """`target` is `SWEEP[:TRIAL]`. An earlier refit of the sweep stays until this one is whole."""
    folder, trial = source = find_trial(places, target)
    if trial.state != "complete":
        raise InputError(f"Trial {trial.number} is {trial.state}, so how long to train it is not known. Name another.")
    with held(folder, REFIT) as staging:
        settings = settings_now(trial, moved, places)
        if fingerprint(named := references(settings)) != trial.environment.get(FACT, ""):
            which = " or ".join(f"{key}={reference}" for key, reference in named)
            raise InputError(f"The code behind {which} has changed since {source} ran. Undo that, or sweep again.")
        settings = _for_all_images(settings)
        dataset = read_data(settings.data, places.cache, display, [settings]).whole()
        display.console.print(f"Refitting {source} on {dataset.counts[TRAIN]:,} images.", style="bold")
        checkpoint = folder.path / f"{REFIT}-{trial.number}.checkpoint"
        job = Job(
            settings,
            dataset,
            places.cache.open() if places.cache.share else None,
            staging / "files",
            staging / "weights.npz",
            checkpoint=checkpoint,
            temperature=trial.metrics.get("temperature", 1),
            backbone_definition=trial.environment.get(DEFINITION, ""),
            own_code=fingerprint(references(settings)),
            follows=Followed(trial.curves, trial.metrics),
        )
        with open_executor(worker, places.executor, 1) as executor, WorkerPool(executor) as pool:

            def work(worker: Worker) -> None:
                with pool.away():
                    _train_and_save(worker, job, source, staging, display)

            pool.submit(Task(work))
            pool.finish()

        validation = {name.removeprefix("val_"): own for name, own in trial.metrics.items() if name.startswith("val_")}
        result = Refit(
            folder.name,
            trial.number,
            folder.path / REFIT,
            dataset.counts[TRAIN],
            list(dataset.classes),
            int(trial.metrics["best_epoch"]),
            job.temperature,
            {"of": "sweep", "validation": validation, "test": folder.state.test if source.has_model else None},
            _changes(dataset, source),
        )
        draft, about = staging / "model", ("sweep", "trial", "images", "epochs", "scores")
        write_card(draft, read_model(draft).card | {"refit": {name: getattr(result, name) for name in about}})
        if (own := Seen.read(draft)) and (chosen_by := Seen.read(folder.model)):  # Some may have been removed since.
            (own | chosen_by).save(draft)
        for path in draft.iterdir():
            flush(path)
        if result.model.exists():
            result.model.rename(staging / "earlier")
        draft.rename(result.model)
        checkpoint.unlink(missing_ok=True)
    return result
