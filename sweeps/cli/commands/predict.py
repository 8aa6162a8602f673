"""`predict`: the likeliest classes of files, and of the images in folders."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rich.cells import cell_len

from sweeps.cli.answers import print_csv
from sweeps.cli.console import one_line, shortened
from sweeps.cli.display import Display
from sweeps.executors.base import Worker
from sweeps.report.spreadsheet import flag
from sweeps.saved_models.scoring import CANNOT_TELL, score_images
from sweeps.saved_models.unwrapping import unwrapped
from trainer.data.storage.files import Blob, is_image, whole_file
from trainer.data.storage.local import list_folder, refuse_endless_link
from trainer.errors import InputError
from trainer.export.model_files import Guess, StoredModel, format_of, read_model
from trainer.text import natural_order, some

if TYPE_CHECKING:
    from sweeps.config.settings import Places

MOST_ALIGNED = 60


class Row(NamedTuple):
    path: str
    guesses: list[Guess]
    familiar: bool | None
    error: str | None

    def as_json(self) -> dict[str, Any]:
        top = [guess._asdict() for guess in self.guesses]
        best = top[0] if top else dict.fromkeys(Guess._fields)
        return {"path": self.path, **best, "familiar": self.familiar, "top": top, "error": self.error}


def _images(typed: Sequence[str], places: Callable[[], Places], display: Display) -> Iterator[Blob]:
    for path in typed:
        if os.path.isdir(path):  # noqa: PTH112 - a Path would respell what was typed
            files = list_folder(path, str(places().cache.open().root.resolve()))
            if not (names := [name for name, blob in files.items() if is_image(name, blob)]):
                display.note(f"There are no images in {path}.")
            yield from (files[name] for name in sorted(names, key=natural_order))
        elif os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113
            raise InputError(f"{path} is neither a file nor a folder. Save the image as a file.")
        else:
            yield whole_file(path)


def named_images(arguments: Namespace, places: Callable[[], Places], display: Display) -> list[Blob]:
    command = arguments.command
    if not arguments.targets:
        raise InputError(f"Name the images or their folders, as in: python -m trainer {command} photos/ leaf.jpg")
    if not any(map(os.path.exists, arguments.targets)):
        refuse_endless_link(arguments.targets[0])
        raise InputError(f"There is no file or folder {some(arguments.targets, 3)}.")
    if not (images := list(_images(arguments.targets, places, display))):
        raise InputError(f"There is nothing to {command}. Name images, or folders that hold some.")
    return images


def _as_csv(rows: Sequence[Row], k: int) -> None:
    header = [f"{name}_{rank}" if rank > 1 else name for rank in range(1, k + 1) for name in Guess._fields]
    empty = [None] * len(header)
    cells = (
        [row.path, *([cell for guess in row.guesses for cell in guess] or empty), row.error, flag(row.familiar)]
        for row in rows
    )
    print_csv(["path", *header, "error", "familiar"], cells)


def _as_table(rows: Sequence[Row]) -> None:
    """By hand, since rich takes longer to lay out a row than the model takes to fill it."""

    def shown(text: str) -> str:
        return one_line(text, sys.stdout.encoding or "utf-8")

    lines = [
        [
            shown(row.path),
            *(cell for label, share in row.guesses for cell in (shortened(shown(label), MOST_ALIGNED), f"{share:.3f}")),
            *([] if row.familiar is None else ["yes" if row.familiar else "no"]),
        ]
        for row in rows
        if row.guesses
    ]
    guesses, tells = divmod(len(lines[0]) - 1, 2)
    lines.insert(0, ["path", *Guess._fields * guesses, *["familiar"] * tells])
    widths = [min(max(map(cell_len, column)), MOST_ALIGNED) for column in zip(*lines, strict=True)]
    for line in lines:
        print(
            "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)).rstrip()
        )


def _places(arguments: Namespace) -> Places:
    """Composing them takes longer than an ONNX file takes to label a photo, so it waits until they are needed."""
    if arguments.overrides or arguments.config_dir or arguments.config_name != "config":
        from sweeps.cli.arguments import restricted_composer

        return restricted_composer(arguments).places()
    from sweeps.config.settings import Places

    return Places()


def _model(
    given: str | None, places: Callable[[], Places], display: Display, held: ExitStack
) -> tuple[StoredModel, str]:
    """With where it is from."""
    if given and (file := Path(given).absolute()).is_file():
        return read_model(unwrapped(file)), str(file)
    from sweeps.saved_models.finding import find_model

    return held.enter_context(find_model(given, places(), display.progress))[:2]


def predict(arguments: Namespace, worker: Worker) -> int:
    places, k = cache(partial(_places, arguments)), 1 if arguments.top_k is None else arguments.top_k
    if arguments.overrides:
        places()  # Refuses those that would be ignored.
    if k < 1:
        raise InputError(f"--top-k {k} asks for no class. Give 1 or more.")
    faults: dict[int, str] = {}
    guesses: dict[int, list[Guess]] = {}
    familiar: dict[int, bool | None] = {}
    with Display() as display, ExitStack() as held:
        images = named_images(arguments, places, display)
        model, origin = _model(arguments.model, places, display, held)
        display.console.print(f"Model: {origin}, run by {model.runtime}")
        for batch in score_images(worker, model, images, faults, display.progress):
            guesses.update(zip(batch.places, model.top(batch.logits, k), strict=True))
            familiar.update(zip(batch.places, batch.familiar, strict=True))
        for place in sorted(faults):
            display.note(one_line(f"Left out {images[place].path}: {faults[place]}"))
        if None in familiar.values():
            converted = "a converted file tells them if it is exported with --familiar."
            is_keras = format_of(model.members[0].file) == "keras"
            display.note(f"Unfamiliar images are not marked: {CANNOT_TELL if is_keras else converted}")
        elif strange := len(familiar) - sum(map(bool, familiar.values())):
            display.note(
                f"Unfamiliar: {strange:,} of {len(familiar):,}. The label of an image that is unlike the training "
                "images means little, whatever its confidence."
            )
    if not guesses:
        raise InputError("None of the images can be read.")
    rows = [Row(image.path, guesses.get(at, []), familiar.get(at), faults.get(at)) for at, image in enumerate(images)]
    if arguments.json:
        print(json.dumps([row.as_json() for row in rows]))
    elif arguments.csv:
        _as_csv(rows, min(k, len(model.classes)))
    else:
        _as_table(rows)
    return 0
