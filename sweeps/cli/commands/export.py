"""`export`: writes a model for use elsewhere. It is built and checked apart, and only then delivered.

MODEL is also SWEEP:TRIAL. --quantize int8 calibrates on the model's training images; if they have moved, add data.path.
"""

import math
import shutil
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from sweeps.cli.answers import answer
from sweeps.cli.arguments import restricted_composer
from sweeps.cli.console import plain_console
from sweeps.cli.display import Display
from sweeps.config.settings import Places
from sweeps.executors.local import LocalWorker
from sweeps.executors.machine import FOR_CONVERTING
from sweeps.saved_models.exporting import quantizing
from sweeps.saved_models.exporting.destinations import Destination, Folder, Shelf
from sweeps.saved_models.finding import find_model
from sweeps.saved_models.scoring import CANNOT_TELL, run_task
from trainer.errors import InputError, did_you_mean
from trainer.export.model_files import (
    CONVERSIONS,
    DELIVERED,
    GIVES_EXCESS,
    MODEL_CARD,
    MODEL_FILE,
    REFERENCE_FILE,
    RUNTIMES,
    StoredModel,
    format_of,
    read_model,
    write_card,
)
from trainer.worker.gpus import GPUS
from trainer.worker.protocol import ModelJob

FORMATS = ("keras", *CONVERSIONS)
_OTHER_NAMES = {"tflite": "litert", "saved_model": "savedmodel"}
_NEEDS = {"savedmodel": ["tensorflow"], "litert": ["tensorflow"], "onnx": ["tensorflow", "tf2onnx", "onnxruntime"]}


def _conversions(typed: Sequence[str]) -> list[str]:
    """The formats that are asked for, other than the Keras file, which every export has."""
    names = [_OTHER_NAMES.get(name, name) for words in typed for name in words.lower().split(",")]
    for name in names:
        if name not in FORMATS:
            raise InputError(f"There is no format {name}.{did_you_mean(name, FORMATS)} Choices: {', '.join(FORMATS)}.")
        if missing := [module for module in _NEEDS.get(name, ()) if not find_spec(module)]:
            extra = "[onnx]" * (name == "onnx")
            raise InputError(f"--format {name} needs {missing[0]}. In the checkout, run: pip install '.{extra}'")
    return [name for name in CONVERSIONS if name in names]


def _destination(place: str, places: Places, names: Sequence[str], overwrite: bool) -> Destination:
    """Refuses at once what delivery would refuse later."""
    if place.startswith("models:"):
        from sweeps.saved_models.exporting.registry import Registry

        return Registry(place, places)
    if place.endswith((".keras", ".onnx", ".tflite")):
        raise InputError("An export is a folder, since the class names lie beside the model. Give --to a folder.")
    if place.startswith("s3://"):
        from sweeps.saved_models.exporting.bucket import Bucket

        return Shelf(Bucket(place), names, overwrite)
    if "://" in place:
        raise InputError(f"--to {place} is none of a folder, s3://BUCKET/PREFIX and models:/NAME.")
    return Shelf(Folder(Path(place).expanduser().absolute()), names, overwrite)


def _copy(model: StoredModel, target: Path, with_familiar: bool) -> None:
    """The cards, the Keras files and their references. The hashes of the training images stay behind."""
    target.mkdir()
    card = {key: value for key, value in model.card.items() if key not in ("export", GIVES_EXCESS, DELIVERED)}
    write_card(target, card | ({GIVES_EXCESS: True} if with_familiar else {}))
    if "members" not in model.card:
        shutil.copyfile(model.members[0].file, target / MODEL_FILE)
        if model.tells_familiar:
            shutil.copyfile(model.members[0].file.with_name(REFERENCE_FILE), target / REFERENCE_FILE)
        return
    for name, member in zip(model.card["members"], model.members, strict=True):
        _copy(read_model(member.file.parent), target / name, with_familiar)


def _allowed_points(arguments: Namespace, formats: Sequence[str]) -> float:
    if arguments.quantize and {*formats}.isdisjoint(quantizing.FORMATS):
        raise InputError("--quantize is for ONNX and LiteRT files. Add --format onnx or --format litert.")
    if arguments.allow_loss is None:
        return quantizing.ALLOWED_POINTS
    if not arguments.quantize:
        raise InputError("--allow-loss says what quantising may cost. Add --quantize int8.")
    if not 0 <= arguments.allow_loss <= 100:
        raise InputError(f"--allow-loss {arguments.allow_loss:g}: give points of accuracy, from 0 to 100.")
    return arguments.allow_loss


def _print_quantized(found: dict[str, dict[str, Any]], console: Console) -> None:
    figures = (Column(name, justify="right") for name in ("validation accuracy", "MB", "ms"))
    table = Table("file", "run by", "numbers", *figures, box=None, pad_edge=False)
    for name, own in found.items():
        for kind, shown in {"float32": "float32", "int8": f"int8 {own['in_int8']}"}.items():
            cells = f"{own[kind]['accuracy']:.3f}", f"{own[kind]['size']:.2f}", f"{own[kind]['latency']:.1f}"
            table.add_row(name, RUNTIMES[format_of(Path(name))], shown, *cells)
    images = next(iter(found.values()))["images"]
    console.print(table, f"On {images:,} images. Times are for one image on one thread of this machine.", sep="\n")


def _refuse_losses(found: dict[str, dict[str, Any]], allowed: float) -> None:
    name, lost = max(((name, own["lost"]) for name, own in found.items()), key=lambda pair: pair[1])
    if lost > allowed:
        _print_quantized(found, plain_console(stderr=True))
        raise InputError(
            f"In int8, {name} loses {lost:.1f} points of validation accuracy, so nothing was exported. "
            f"Leave out --quantize, or accept that with --allow-loss {math.ceil(lost)}."
        )


def _note_excess(model: StoredModel, staged: Path, formats: Sequence[str], display: Display) -> None:
    if limit := model.card.get(DELIVERED, {}).get("limits", {}).get("max_model_mb"):
        for file in (staged / CONVERSIONS[name] for name in formats if name in quantizing.FORMATS):
            if (size := file.stat().st_size / 1e6) > limit:
                display.note(
                    f"{file.name} has {size:.1f} MB, more than its sweep's sweep.max_model_mb={limit:g}. "
                    "--quantize int8 makes a float file about a third of the size."
                )


def _print(result: dict[str, Any], console: Console) -> None:
    console.print(f"Model:    {result['model']}")
    for name, error in result["checked"].items():
        console.print(f"Checked:  {name} gives the trained model's probabilities to within {error:.1e}")
    if delivered := result[DELIVERED]:
        console.print(f"Limited:  {delivered['file']} is the sweep's own, with {delivered['weights']} weights")
    if result["quantized"]:
        _print_quantized(result["quantized"], console)
    console.print(f"Exported: {result['location']}", style="bold")


def export(arguments: Namespace) -> int:
    if arguments.targets and arguments.model:
        raise InputError(f"--model names the model already. To export there, give --to {arguments.targets[0]}.")
    formats = _conversions(arguments.format or ["onnx"] * bool(arguments.quantize))
    allowed_points = _allowed_points(arguments, formats)
    given = next(iter(arguments.targets), arguments.model)
    environment = FOR_CONVERTING if formats else {GPUS: ""}
    with LocalWorker(environment) as worker, Display() as display, tempfile.TemporaryDirectory() as scratch:
        composer = restricted_composer(arguments, *["data"] * bool(arguments.quantize))
        places, staged = composer.places(), Path(scratch, "model")
        try:
            with find_model(given, places, display.progress) as (model, origin, name):
                if format_of(model.members[0].file) != "keras":
                    raise InputError(f"An export starts from a Keras file, and {origin} is none. Name its folder.")
                _copy(model, staged, bool(arguments.familiar))
                # The file that keeps its sweep's limits goes along, unless another is asked for in its place.
                is_replaced = "onnx" in formats and (arguments.quantize or arguments.familiar)
                delivered = None if is_replaced else model.card.get(DELIVERED)
                if delivered and (file := model.members[0].file.with_name(delivered["file"])).exists():
                    shutil.copyfile(file, staged / file.name)
                else:
                    delivered = None
        except InputError as error:
            hint = f" If {given} is where the export should go, give --to {given}."
            raise InputError(f"{error}{hint}") if arguments.targets and not arguments.to else error from None
        name = "-".join(filter(None, [name, *formats, arguments.quantize]))
        place = arguments.to or str(Path(places.output.dir, "exports", name))
        if arguments.familiar and not model.tells_familiar:
            raise InputError(f"--familiar cannot be had: {CANNOT_TELL}")
        own = [MODEL_FILE, *[REFERENCE_FILE] * model.tells_familiar, *(CONVERSIONS[name] for name in formats)]
        names = model.card.get("members", own + ([delivered["file"]] if delivered else []))
        destination = _destination(place, places, [MODEL_CARD, *names], bool(arguments.overwrite))

        typed = {key: value for key, value in composer.given().items() if key.startswith("data.")}
        images = arguments.quantize and quantizing.images_of(model, composer.config({}), typed, display)

        new = [name for name in formats if not (delivered and name == "onnx")]
        checked, quantized = run_task(worker, "convert", ModelJob(staged, formats=new), display.progress), {}
        if images:
            quantized = quantizing.Quantizer(worker, images, allowed_points, display.progress)(staged, new)
            _refuse_losses(quantized, allowed_points)
            if images.note:
                display.note(images.note)
        _note_excess(model, staged, formats, display)
        files = sorted(path.relative_to(staged).as_posix() for path in staged.rglob("*") if path.is_file())
        facts = {"export": {"files": files, "checked": checked} | ({"quantized": quantized} if quantized else {})}
        write_card(staged, read_model(staged).card | facts | ({DELIVERED: delivered} if delivered else {}))
        display.progress("Delivering", 0, 1)
        location = destination.deliver(staged, files, origin)
    result = {"model": origin, "location": location, "files": files, "checked": checked}
    result |= {"quantized": quantized, DELIVERED: delivered}
    answer(arguments, lambda: result, lambda console: _print(result, console))
    return 0
