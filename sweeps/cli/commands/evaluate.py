"""`evaluate`: a model's scores on labelled images of the user's choice.

It takes any layout and data.* key. --split test scores the test split that the data brings, or else the one that the
model's sweep made, and then data.path may be left out. --per-image prints each image's prediction as CSV.
"""

from argparse import Namespace
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from sweeps.cli.answers import answer, print_csv
from sweeps.cli.arguments import restricted_composer
from sweeps.cli.console import one_line, plain_console
from sweeps.cli.display import Display
from sweeps.executors.base import Worker
from sweeps.report import wording
from sweeps.report.spreadsheet import flag
from sweeps.run.preparation import ensure_writable
from sweeps.saved_models.evaluation import Evaluation, ImageResult
from sweeps.saved_models.finding import find_model
from sweeps.saved_models.labelled import ALL, Labelled, MissingSplit
from sweeps.saved_models.own_split import OwnSplit
from sweeps.saved_models.scoring import score_images
from trainer.data.listing import Skipped
from trainer.errors import InputError
from trainer.text import natural_order, some

MOST_CLASS_ROWS = 30
MOST_PAIR_ROWS = 5
MOST_NAMED = 20


def accuracy_text(scores: dict[str, Any]) -> str:
    images = wording.sample(scores["images"], scores["groups"])
    return f"{scores['accuracy']:.3f}{wording.within(scores['accuracy_interval'])} on {images}"


def _print_table(console: Console, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(header[0], *(Column(name, justify="right") for name in header[1:]), box=None, pad_edge=False)
    for row in rows:
        table.add_row(
            *("-" if cell is None else f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        )
    console.print("", table, sep="\n")


def _print_classes(result: dict[str, Any], console: Console) -> None:
    present = sorted((row for row in result["per_class"] if row["images"]), key=lambda row: row["recall"])
    figures = ("images", "recall", "precision", "f1")
    rows = ([row[name] for name in ("name", *figures)] for row in present[:MOST_CLASS_ROWS])
    _print_table(console, ("class", *figures), rows)
    if len(present) > MOST_CLASS_ROWS:
        console.print(f"These are the worst of {len(present):,} classes. --csv and --json have them all.")
    if pairs := result["most_confused"][:MOST_PAIR_ROWS]:
        rows = ([pair["actual"], pair["predicted"], pair["count"]] for pair in pairs)
        _print_table(console, ("class", "taken for", "images"), rows)


def _print_answered(result: dict[str, Any], console: Console) -> None:
    named = [(f"confidence {row['threshold']:.2f} or more", row) for row in result["answered"][1:]]
    named = [("all", result["answered"][0]), *named, *([("familiar", own)] if (own := result["familiar"]) else [])]
    rows = (
        [name, row["images"], f"{row['share']:.1%}", row["accuracy"], _span(row["accuracy_interval"])]
        for name, row in named
    )
    _print_table(console, ("answering for", "images", "share", "accuracy", "95% interval"), rows)


def _span(interval: Sequence[float] | None) -> str | None:
    return f"{interval[0]:.3f} to {interval[1]:.3f}" if interval else None


def _unknown_class(row: dict[str, Any]) -> str:
    unfamiliar = "" if row["unfamiliar"] is None else f", {row['unfamiliar']:,} unfamiliar"
    return f"{row['name']} ({row['images']:,}, mostly called {row['mostly_called']}{unfamiliar})"


def _print_warnings(result: dict[str, Any], console: Console) -> None:
    warnings = [f"Left out {entry['path']}: {entry['reason']}" for entry in result["skipped"][:MOST_NAMED]]
    if len(result["skipped"]) > MOST_NAMED:
        warnings.append(f"In all, {len(result['skipped']):,} files are left out. --json names them.")
    left_out = len(warnings)
    if unknown := result["unknown_classes"]:
        named = some(map(_unknown_class, unknown))
        warnings.append(f"Not scored, since the model does not know these classes: {named}.")
    if (seen := result["seen"]) and seen["train"] + seen["validation"]:
        others = f" On the others, accuracy is {accuracy_text(seen['others'])}." if seen["others"] else ""
        warnings.append(
            f"The scores flatter the model: it was trained on {seen['train']:,} of these images and chosen by "
            f"{seen['validation']:,}.{others}"
        )
    for warning in [*reversed(warnings[left_out:]), *result["notes"], *warnings[:left_out]]:
        console.print(one_line(warning), style="yellow")


def _print(result: dict[str, Any], console: Console) -> None:
    split, calibration = "" if result["split"] == ALL else f", {result['split']} split", result["calibration"]
    console.print(f"Model:       {result['model']}, run by {result['runtime']}")
    console.print(f"Data:        {result['data']}{split}")
    _print_classes(result, console)
    bins = (
        [f"{b['from']:.1f} to {b['to']:.1f}", b["images"], b["confidence"], b["accuracy"]] for b in calibration["bins"]
    )
    _print_table(console, ("confidence", "images", "mean", "accuracy"), bins)
    _print_answered(result, console)
    console.print(f"\nAccuracy:    {accuracy_text(result)}", style="bold")
    if len(result["per_class"]) > 5:
        console.print(f"Top-5:       {result['top5_accuracy']:.3f}")
    console.print(f"By class:    mean recall {result['balanced_accuracy']:.3f}, mean F1 {result['macro_f1']:.3f}")
    console.print(
        f"Calibration: mean confidence {calibration['mean_confidence']:.3f}, "
        f"expected error {calibration['expected_error']:.3f}"
    )
    _print_warnings(result, console)


def evaluate(arguments: Namespace, worker: Worker) -> int:
    if arguments.targets and any(word.lstrip("+").startswith("data.path=") for word in arguments.overrides):
        raise InputError(f"data.path names the data already. To choose the model, give --model {arguments.targets[0]}.")
    arguments.overrides += [f"data.path={path}" for path in arguments.targets]
    config = (composer := restricted_composer(arguments, "data")).config({})
    is_named = config.data.path is not None or "data" in composer.overrides.pins
    if not (is_named or arguments.split):
        raise InputError(
            "Name the labelled images, as in: python -m trainer evaluate data.path=phone_photos/. "
            "With --split test, they are those of the model's sweep."
        )
    ensure_writable("cache.dir", (cache := config.cache.open()).root)
    faults: dict[int, str] = {}
    with Display() as display, find_model(arguments.model, config, display.progress) as (model, origin, _):
        data: Labelled | OwnSplit | None = None
        if is_named and not (arguments.split and config.data.resplit):
            with suppress(MissingSplit):
                data = Labelled(config.data, arguments.split, model.classes, cache, display.progress)
        typed = {key: value for key, value in composer.given().items() if key.startswith("data.")}
        data = data or OwnSplit(model, arguments.split, config, typed, display)
        batches = score_images(worker, model, [sample.blob for sample in data.samples], faults, display.progress)
        evaluation = Evaluation(model, data.samples, data.labels, batches)
        skipped = sorted(data.skipped + [Skipped(data.samples[place].name, why) for place, why in faults.items()])
        if not evaluation:
            examples = some((f"{path} ({reason})" for path, reason in skipped), 3)
            raise InputError(f"No image of a class that the model knows can be read: {examples}.")
        about = {"model": origin, "runtime": model.runtime, "data": data.location, "split": data.split}
        result: dict[str, Any] = about | evaluation.as_json()
    result |= {"skipped": [entry._asdict() for entry in skipped], "notes": data.notes}
    images = sorted(evaluation.images, key=lambda image: natural_order(image.path)) if arguments.per_image else []
    if images and arguments.json:
        result["predictions"] = [image._asdict() for image in images]
    if images and not arguments.json:
        _print(result, plain_console(stderr=True))
        print_csv(ImageResult._fields, ([*row[:-2], flag(row.correct), flag(row.familiar)] for row in images))
    elif arguments.csv:
        (console := plain_console(stderr=True)).print(f"Model: {origin}, run by {result['runtime']}")
        _print_warnings(result, console)
        print_csv(list(result["per_class"][0]), (list(row.values()) for row in result["per_class"]))
    else:
        answer(arguments, lambda: result, lambda console: _print(result, console))
    return 0
