"""`explain`: for each image, a picture of what decided its label.

The pictures go to `explanations/` in output.dir, as NAME.heat.jpg. Bright places spoke for the label.
"""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from itertools import batched, count
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console

from sweeps.cli.answers import answer
from sweeps.cli.arguments import restricted_composer
from sweeps.cli.commands.predict import named_images
from sweeps.cli.console import one_line
from sweeps.cli.display import Display
from sweeps.executors.base import Worker
from sweeps.run.preparation import ensure_writable
from sweeps.saved_models.finding import find_model
from sweeps.saved_models.scoring import run_task
from trainer.data.images.decode import Picture, UnreadableImage
from trainer.data.storage.files import NOT_DATA, Blob
from trainer.data.threads import in_threads
from trainer.durable import replacing
from trainer.errors import InputError
from trainer.explain.explanation import IMAGES_AT_ONCE, Explanation, label_to_explain
from trainer.export.model_files import StoredModel
from trainer.worker.protocol import ModelJob

SUFFIX = ".heat.jpg"
_MOST_NAME_BYTES = 200


def _file_names(images: Sequence[Blob]) -> Iterator[str]:
    """With as much of their folders as tells the images apart."""
    paths, taken = [Path(image.path).absolute() for image in images], set()
    root = os.path.commonpath([path.parent for path in paths])
    for path in paths:
        stem = os.fsencode("_".join(path.relative_to(root).with_suffix("").parts))[-_MOST_NAME_BYTES:]
        names = (stem.decode(errors="ignore") + f"-{number}" * (number > 1) for number in count(1))
        taken.add((name := next(name for name in names if name.lower() not in taken)).lower())
        yield name + SUFFIX


def _explanations(
    worker: Worker, model: StoredModel, images: Sequence[Blob], label: int | None, display: Display
) -> Iterator[Explanation | UnreadableImage]:
    def read(image: Blob) -> tuple[Picture, list[np.ndarray]] | UnreadableImage:
        try:
            picture = Picture(image.read_image())
            return picture, [picture.pixels(member.view) for member in model.members]
        except UnreadableImage as error:
            return error

    display.progress("Loading the model", 0, 1)
    run_task(worker, "load_explainer", ModelJob(model.path), display.progress)
    for batch in batched(images, IMAGES_AT_ONCE, strict=False):
        pictures = list(in_threads(read, batch))
        views = zip(*(own[1] for own in pictures if isinstance(own, tuple)), strict=True)
        job = ModelJob(model.path, [np.stack(view) for view in views], label=label)
        found = iter(run_task(worker, "explain", job, display.progress) if job.pixels else ())
        yield from (Explanation.of(own[0], model, next(found)) if isinstance(own, tuple) else own for own in pictures)


def _destination(given: str | None, output: str, name: str) -> Path:
    folder = Path(given).expanduser().absolute() if given else Path(output, "explanations", name).absolute()
    is_new = not folder.exists()
    ensure_writable("--to" if given else "output.dir", folder)
    if is_new:  # Among the data, its pictures would become a class.
        (folder / NOT_DATA).touch()
    return folder


def _saved(found: Explanation | UnreadableImage, file: Path) -> dict[str, Any]:
    if isinstance(found, UnreadableImage):
        return dict.fromkeys(("label", "confidence", "heatmap", "peak")) | {"error": str(found)}
    with replacing(file) as stream:
        found.picture.save(stream, "JPEG", quality=90)
    shown = {"label": found.label, "confidence": found.confidence, "heatmap": str(file), "peak": found.peak}
    return shown | {"error": None}


def _print(rows: Sequence[dict[str, Any]], console: Console) -> None:
    for row in (row for row in rows if row["heatmap"]):
        line = f"{row['path']}: {row['label']} {row['confidence']:.3f}  {row['heatmap']}"
        console.print(one_line(line, sys.stdout.encoding or "utf-8"), soft_wrap=True)


def explain(arguments: Namespace, worker: Worker) -> int:
    places, rows = restricted_composer(arguments).places(), list[dict[str, Any]]()
    if "://" in (arguments.to or "") or (arguments.to or "").startswith("models:/"):
        raise InputError(f"explain writes its pictures to a folder, and --to {arguments.to} is none.")
    with Display() as display:
        named = named_images(arguments, lambda: places, display)
        if not (images := [image for image in named if not image.path.endswith(SUFFIX)]):
            raise InputError(f"Files that end in {SUFFIX} are heat maps already. Name the images themselves.")
        with find_model(arguments.model, places, display.progress) as (model, origin, name):
            label = label_to_explain(model, arguments.label)
            folder = _destination(arguments.to, places.output.dir, name)
            display.console.print(f"Model: {origin}")
            explanations = _explanations(worker, model, images, label, display)
            for image, file, found in zip(images, _file_names(images), explanations, strict=True):
                rows.append({"path": image.path} | _saved(found, folder / file))
                if rows[-1]["error"]:
                    display.note(one_line(f"Left out {image.path}: {found}"))
                display.progress("Images", len(rows), len(images))
    if all(row["error"] for row in rows):
        raise InputError("None of the images can be read.")
    answer(arguments, lambda: rows, lambda console: None if arguments.json else _print(rows, console))
    return 0
