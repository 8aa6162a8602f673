"""The model of a trial that did not win. It is saved from the trial's weights when it is first asked for."""

import shlex
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from sweeps.cli.display import Display
from sweeps.config.settings import Places
from sweeps.executors.local import LocalWorker
from sweeps.run.export import checked
from sweeps.run.preparation import read_data
from sweeps.saved_models.derived import settings_now
from sweeps.saved_models.scoring import run_task
from sweeps.store.references import Reference
from trainer.config.settings import Settings
from trainer.data.dataset import Dataset
from trainer.data.listing import TEST
from trainer.data.splitting.assignment import INSIDE
from trainer.durable import flush
from trainer.errors import InputError
from trainer.export.model_files import MODEL_FILE, read_model, write_card
from trainer.export.seen import Seen
from trainer.own_code.settings import fingerprint, references
from trainer.progress import Progress
from trainer.text import some
from trainer.worker.definition import DEFINITION
from trainer.worker.protocol import Job, TrialModelJob


def _not_kept(source: Reference) -> InputError:
    folder = source.folder
    kept = [str(trial.number) for trial in folder.trials() if folder.weights(trial.number).exists()]
    others = f" It has those of the trials {some(kept, 10)}." if kept else ""
    command = shlex.join(["python", "-m", "trainer", "--from", str(source)])
    return InputError(
        f"The sweep {folder.name} has not kept the weights of trial {source.trial.number}.{others} "
        f"`{command}` trains it again."
    )


def _own_data(source: Reference, settings: Settings, places: Places) -> Dataset | None:
    """None if it is gone or has changed."""
    with suppress(InputError):
        dataset = source.folder.own_data(read_data(settings.data, places.cache, Display(), [settings]))
        return dataset if dataset.fingerprint == source.folder.state.data["fingerprint"] else None
    return None


def _save_and_check(
    source: Reference, settings: Settings, dataset: Dataset, places: Places, draft: Path, progress: Progress
) -> None:
    """As the winner is, but the test split stays unseen."""
    folder, trial = source
    cache, dataset = places.cache.open(), replace(dataset, items=dataset.items | {TEST: ()})
    job = Job(settings, dataset, cache if places.cache.share else None, draft, folder.weights(trial.number))
    job = replace(job, temperature=trial.metrics.get("temperature", 1), own_code=fingerprint(references(settings)))
    with LocalWorker() as worker:
        worker.run("export", checked(job, folder, trial), progress)
    write_card(draft, read_model(draft).card | {"trial": trial.number})


def _seen_by_trial(source: Reference, settings: Settings, by_winner: Seen) -> Seen:
    """The winner may have been trained on a sample, or not on the validation images."""
    seen = by_winner
    if record := source.folder.assignment():
        is_validated, is_tested = (record.sides == INSIDE).T
        is_validated = (record.folds == 0) if settings.data.folds else is_validated
        seen |= Seen(record.marks[~(is_validated | is_tested)], record.marks[is_validated])
    return Seen(np.union1d(seen.train, seen.validation), seen.validation[:0]) if settings.fits_on_validation else seen


def _save_without_data(source: Reference, settings: Settings, draft: Path, progress: Progress) -> None:
    """Such a model does not tell unfamiliar images."""
    folder, trial = source
    # Random weights come with the mean of the training images, which only a saved model keeps.
    if not (by_winner := Seen.read(folder.model)) or settings.backbone.weights == "random":
        place = settings.data.path or "its synthetic set"
        raise InputError(f"To save the model of {source}, the images that it ran on must be in {place}, unchanged.")
    job = TrialModelJob(
        draft,
        settings=settings,
        number=trial.number,
        classes=folder.state.data["classes"],
        weights=folder.weights(trial.number),
        temperature=trial.metrics.get("temperature", 1),
        backbone_definition=trial.environment.get(DEFINITION, ""),
    )
    with LocalWorker() as worker:
        run_task(worker, "save_trial", job, progress)
    _seen_by_trial(source, settings, by_winner).save(draft)


def saved(source: Reference, places: Places, progress: Progress) -> Path:
    folder, trial = source
    if (target := folder.path / f"model-{trial.number}").exists():
        return target
    if trial.state != "complete" or not folder.weights(trial.number).exists():
        raise _not_kept(source)
    settings = settings_now(trial, {}, places)
    progress(f"Saving the model of trial {trial.number}", 0, 1)
    draft = Path(tempfile.mkdtemp(".partial", target.name, folder.path))
    try:
        if dataset := _own_data(source, settings, places):
            _save_and_check(source, settings, dataset, places, draft, progress)
        else:
            _save_without_data(source, settings, draft, progress)
        for path in draft.iterdir():
            flush(path)
        if not (target / MODEL_FILE).exists():
            shutil.copymode(folder.path, draft)
            draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return target
