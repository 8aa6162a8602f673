"""From the data's settings to an audit and its files."""

import itertools
import re
import tempfile
from pathlib import Path

import numpy as np

from sweeps.audit.files import PAGE_FILE, TABLE_FILE, write_page, write_table
from sweeps.audit.result import Audit, Finding
from sweeps.cli.display import Display
from sweeps.config.composer import Composer
from sweeps.config.settings import Config, Places
from sweeps.executors.base import Worker
from sweeps.run.preparation import own_folder, read_data
from trainer.config.heads import RidgeHead
from trainer.config.settings import Settings
from trainer.config.training import TrainSettings
from trainer.data.dataset import Dataset
from trainer.data.images.held_out_views import ONE_IMAGE_EACH
from trainer.data.listing import TRAIN
from trainer.errors import InputError
from trainer.models.weights.hub import weights_file
from trainer.scoring.doubts import STRAY_FROM, Doubts
from trainer.text import natural_order, some
from trainer.worker.protocol import Job

FOLDER = "audits"
_KEYS = ("data", "backbone", "input.resolution", "input.resize", "input.crop_fraction", "input.micro_batch_size")
LEAST_USEFUL_AGREEMENT = 0.7


def _config(composer: Composer) -> Config:
    for key in composer.overrides.dimensions:
        raise InputError(f"audit takes one value for {key}.")
    for key in composer.overrides.pins:
        if key.partition(".")[0] not in Places.model_fields and not key.startswith((*_KEYS, "train.precision")):
            raise InputError(f"audit trains nothing, so {key} cannot be set. See `audit --help`.")
    config = composer.config({})
    if config.data.path is None and "data" not in composer.overrides.pins:
        raise InputError("Name the labelled images, as in: python -m trainer audit data.path=photos/")
    return config


def audit_settings(config: Config) -> Settings:
    """Given splits are ignored, since an image that leaks between them would be left out."""
    return Settings(
        data=config.data.model_copy(update={"resplit": True, "test_fraction": 0, "folds": None}),
        backbone=config.backbone,
        head=RidgeHead(name="ridge"),
        input=config.input.model_copy(update={"early_epochs": 0}),
        train=TrainSettings(precision=config.train.precision),
    )


def _new_folder(root: Path, dataset: Dataset) -> Path:
    """Never an earlier audit's, whose table may have been edited."""
    name = re.sub(r"\W+", "-", Path(dataset.location).stem).strip("-")[:50] or "data"
    for number in itertools.count(1):
        try:
            (folder := root / (name if number == 1 else f"{name}-{number}")).mkdir()
        except FileExistsError:
            continue
        break
    return folder


def _findings(dataset: Dataset, doubts: Doubts) -> list[Finding]:
    """Of every image, in their order."""
    classes, columns = dataset.classes, (own.tolist() for own in (doubts.likeliest, doubts.scores, doubts.remoteness))
    return [
        Finding(item.name, classes[item.label], None if best in (-1, item.label) else classes[best], score, remoteness)
        for item, best, score, remoteness in zip(dataset.items[TRAIN], *columns, strict=True)
    ]


def _notes(dataset: Dataset, doubts: Doubts, agreement: float) -> list[str]:
    notes = [note for note in dataset.findings.notes if not note.startswith(ONE_IMAGE_EACH)]
    if dataset.skipped:
        examples = some((f"{path} ({reason})" for path, reason in dataset.skipped), 2)
        notes.append(f"Left out: {examples}.")
    if alone := sorted({dataset.classes[label] for label in dataset.labels(TRAIN)[doubts.likeliest < 0]}):
        notes.append(f"Not judged, since each is alone in its class: the images of {some(alone)}.")
    if agreement < LEAST_USEFUL_AGREEMENT:
        notes.append(
            "These features tell the classes apart poorly, so many of the suspects are only hard. A larger backbone "
            "may do better, such as backbone=dinov2_b."
        )
    return notes


def run_audit(composer: Composer, worker: Worker, display: Display) -> Audit:
    config = _config(composer)
    settings, root = audit_settings(config), own_folder(config, FOLDER)
    dataset = read_data(settings.data, config.cache, display, [settings]).whole()
    if np.bincount(dataset.labels(TRAIN)).max() < 2:
        raise InputError(f"A label is judged by the other images of its class, and {dataset.location} has no others.")
    for backbone in settings.backbone.members:
        weights_file(backbone)
    cache = config.cache.open() if config.cache.share else None
    display.progress("Building the model", 0, 1)
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        doubts: Doubts = worker.run("audit", Job(settings, dataset, cache, Path(scratch)), display.progress)

    findings = sorted(_findings(dataset, doubts), key=lambda f: (not f.suggested, -f.score, natural_order(f.path)))
    agreement = float(np.mean((doubts.likeliest == dataset.labels(TRAIN))[doubts.likeliest >= 0]))
    folder = _new_folder(root, dataset)
    typed = {key: value for key, value in composer.given().items() if key.startswith("data.")}
    audit = Audit(
        data=dataset.location,
        backbone=" + ".join(f"{member.backbone.name} at {member.side} px" for member in settings.members),
        images=len(findings),
        agreement=agreement,
        suspects=[finding for finding in findings if finding.suggested],
        strays=sorted((own for own in findings if own.remoteness >= STRAY_FROM), key=lambda own: -own.remoteness),
        notes=_notes(dataset, doubts, agreement),
        csv=folder / TABLE_FILE,
        page=folder / PAGE_FILE,
        settings=typed | {"data.corrections": str(folder / TABLE_FILE)},
    )
    write_table(audit, findings, dataset.findings.corrections)
    write_page(audit, findings, dataset, display.progress)
    return audit
