"""The coordinator's end of a job on another machine: what is sent ahead, and what the node can ask for."""

import os
import platform
from contextlib import ExitStack, suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import BinaryIO, Self

from sweeps.config.settings import CacheSettings
from trainer.data.dataset import Dataset
from trainer.data.storage.files import Blob, Files, whole_file
from trainer.durable import replacing
from trainer.errors import InputError
from trainer.export.model_files import MODEL_CARD, SEEN_FILE
from trainer.models.settings import BackboneSettings
from trainer.models.weights.conventions import config_of
from trainer.models.weights.hub import weights_file
from trainer.own_code.references import file_of, with_neighbours
from trainer.own_code.settings import references
from trainer.progress import Progress
from trainer.scoring.metrics import Metrics
from trainer.worker.protocol import Decision, Job, Report

PIECE_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Order:
    task: str
    job: Job
    """With the coordinator's paths, and without the data set, which a node asks for once."""
    machine: str
    fingerprint: str
    has_default_cache: bool
    inputs: Files
    """The job's paths that are files already, by their field."""
    own_files: dict[str, Files]
    """The user's files, by their setting or by the reference to a function. The one that is named comes first."""
    hub_files: Files
    """The pretrained weights, by their path in Hugging Face's cache."""


def paths_of(job: Job) -> dict[str, Path]:
    return {field.name: value for field in fields(job) if isinstance(value := getattr(job, field.name), Path)}


def _with_imported_neighbours(file: Path) -> Files:
    paths = list(with_neighbours(file).values())
    return {os.path.relpath(path, paths[0].parent): whole_file(str(path)) for path in paths}


def _own_files(job: Job) -> dict[str, Files]:
    backbone, data = job.settings.backbone, job.settings.data
    named = {"weights": backbone.weights_path, "class_names": data.class_names and Path(data.class_names).expanduser()}
    files = {
        key: {path.name: whole_file(str(path.absolute()))} for key, path in named.items() if path and path.is_file()
    }
    if "weights" in files and (config := config_of(Path(backbone.weights).expanduser())):
        files["weights"][config.name] = whole_file(str(config.absolute()))
    if model := backbone.saved_model:
        beside = filter(Path.is_file, (model.with_suffix(".json"), *map(model.with_name, (MODEL_CARD, SEEN_FILE))))
        files["weights"] |= {path.name: whole_file(str(path.absolute())) for path in beside}
    for reference in (backbone.factory or "", *(own for _, own in references(job.settings))):
        if file := file_of(reference):
            files[reference] = _with_imported_neighbours(file)
    return files


def _hub_files(backbone: BackboneSettings) -> Files:
    """The file lies at REPOSITORY/snapshots/COMMIT/NAME, and is found by its commit or through the main branch."""
    if backbone.weights_path or not (file := weights_file(backbone)):
        return {}
    main = file.parents[2] / "refs" / "main"
    paths = [file, main] if main.exists() and main.read_text() == file.parent.name else [file]
    return {str(path.relative_to(file.parents[3])): whole_file(str(path)) for path in paths}


def order_for(task: str, job: Job) -> Order:
    return Order(
        task,
        replace(job, dataset=None),  # type: ignore[arg-type]
        platform.node(),
        job.dataset.fingerprint,
        has_default_cache=job.cache is None or job.cache.root == CacheSettings().open().root,
        inputs={name: whole_file(str(path)) for name, path in paths_of(job).items() if path.is_file()},
        own_files=_own_files(job),
        hub_files={
            path: file for own in job.settings.members_and_teachers for path, file in _hub_files(own.backbone).items()
        },
    )


class FileServer:
    """Its public methods are what a node calls, one at a time."""

    def __init__(self, job: Job, progress: Progress, report: Report | None) -> None:
        self._job, self._progress, self._report = job, progress, report
        self._arriving = ExitStack()
        self._file: BinaryIO

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._drop_half_a_file()

    def _drop_half_a_file(self) -> None:
        with suppress(EOFError), self._arriving:
            raise EOFError

    def progress(self, label: str, done: int, total: int) -> None:
        self._progress(label, done, total)

    def report(self, epoch: int, metrics: Metrics) -> Decision:
        return self._report(epoch, metrics) if self._report else None

    def dataset(self) -> Dataset:
        return self._job.dataset

    def read(self, blobs: list[Blob]) -> list[bytes]:
        try:
            return [blob.read() for blob in blobs]
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}. Run the command again.") from None

    def write(self, path: Path, offset: int, piece: bytes) -> None:
        """A short piece is the last, and only with it does the file take its place."""
        if not offset:
            self._drop_half_a_file()
            self._file = self._arriving.enter_context(replacing(path))
        self._file.write(piece)
        if len(piece) < PIECE_BYTES:
            self._arriving.close()
