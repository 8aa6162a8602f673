"""From what users call a model to its files on this machine."""

import filecmp
import shlex
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from sweeps.config.settings import Places
from sweeps.saved_models.unwrapping import unwrapped
from sweeps.store.folder import SweepFolder, find_sweep, stored_sweeps, sweeps_root
from sweeps.store.references import find_trial, split_reference
from trainer.errors import InputError
from trainer.export.model_files import MODEL_CARD, MODEL_FILE, StoredModel, format_of, read_model
from trainer.export.seen import Seen
from trainer.progress import Progress
from trainer.text import some

ENSEMBLE, REFIT = "ensemble", "refit"
"""Their folders in a sweep's, and the commands that make them."""
_MLFLOW_URIS = ("models:/", "runs:/")


class Found(NamedTuple):
    model: StoredModel
    origin: str
    """Where it is from, as users are told."""
    name: str
    """A short one, fit for a folder."""


@contextmanager
def find_model(given: str | None, places: Places, progress: Progress) -> Iterator[Found]:
    """Without `given`, the latest sweep's winner. A download is removed when the block ends."""
    if given is None or not given.startswith(("s3://", *_MLFLOW_URIS)):
        yield _local(given, places, progress)
        return
    with tempfile.TemporaryDirectory() as scratch:
        if given.startswith(_MLFLOW_URIS):
            from sweeps.saved_models.exporting.registry import download

            path = download(given, places, Path(scratch))
        else:
            from sweeps.saved_models.exporting.bucket import Bucket

            path = Bucket(given).download(Path(scratch), progress)
        yield Found(read_model(unwrapped(path)), given, "model")


def seen_by(model: StoredModel, places: Places) -> Seen | None:
    """An export tells nothing of the training images, but a sweep in `output.dir` that has the same file does."""
    return Seen.by(model) or Seen.by(original_of(model, places) or model)


def original_of(model: StoredModel, places: Places) -> StoredModel | None:
    """The same model in a sweep's folder."""
    if (file := model.members[0].file.with_name(MODEL_FILE)).is_file():
        is_ensemble = len(model.members) > 1
        parts = [f"{ENSEMBLE}/*"] if is_ensemble else ["model", "model-*[0-9]", REFIT]
        for original in (path for part in parts for path in sweeps_root(places).glob(f"*/{part}/{MODEL_FILE}")):
            if filecmp.cmp(file, original, shallow=False):
                return read_model(original.parents[is_ensemble])
    return None


def _local(given: str | None, places: Places, progress: Progress) -> Found:
    if given is None:
        found = _of_sweep(latest := find_sweep(places, None), "")
        _name_the_others(places)
        if (latest.path / REFIT).exists():
            refit = shlex.quote(f"{latest.name}/{REFIT}")
            print(
                f"This is the sweep's winner. For the one trained on all images, add --model {refit}", file=sys.stderr
            )
        return found
    path, (name, _, part) = Path(given).expanduser().absolute(), given.rstrip("/").partition("/")
    may_be_sweep = part in ("", ENSEMBLE, REFIT) and name not in ("", ".", "..", "~") and not format_of(path)
    # A sweep is often named after the folder of its images, which then must not hide it.
    is_model = (unwrapped(path) / MODEL_CARD).exists()
    if may_be_sweep and not is_model and (not path.exists() or (sweeps_root(places) / name).exists()):
        sweep, number = split_reference(name, places)
        try:
            folder = find_sweep(places, sweep)
        except InputError as error:
            raise InputError(f"There is no model at {path}. {error}") from None
        if number is not None and not (trial := find_trial(places, name)).has_model:
            if part:
                raise InputError(f"A sweep has one {part}, whatever the trial. Name it as {folder.name}/{part}.")
            from sweeps.saved_models.kept import saved

            return Found(read_model(path := saved(trial, places, progress)), str(path), f"{folder.name}-{number}")
        return _of_sweep(folder, part)
    return Found(read_model(unwrapped(path)), str(path), "model")


def _name_the_others(places: Places) -> None:
    """The latest sweep may have been a quick try."""
    folders = [folder for folder in stored_sweeps(places, {}) if folder.state.exported is not None]
    names = [f"{f.name} (test accuracy {f.state.test['accuracy']:.3f})" if f.state.test else f.name for f in folders]
    if len(names) > 1:
        print(f"Using the latest sweep, {names[0]}. --model also takes {some(names[1:], 3)}.", file=sys.stderr)


def _of_sweep(folder: SweepFolder, part: str) -> Found:
    if part:
        if not (path := folder.path / part).exists():
            command = shlex.join(["python", "-m", "trainer", part, folder.name])
            raise InputError(
                f"The sweep {folder.name} has no {part}. `{command}` {'makes' if part == REFIT else 'tries for'} one."
            )
        return Found(read_model(path), str(path), f"{folder.name}-{part}")
    if folder.state.exported is None:
        raise InputError(f"The sweep {folder.name} has no model yet. Run it to its end, or give --model.")
    return Found(read_model(folder.model), str(folder.model), folder.name)
