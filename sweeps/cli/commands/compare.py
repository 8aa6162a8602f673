"""`compare`: whether one of two models is truly better, and in which classes they differ.

A and B are each a sweep's name, SWEEP/refit, SWEEP/ensemble or a model's folder. The test is paired, and uses only
images that neither was trained on or chosen by, in classes that both know.

  data.path=DIR                 other labelled images; by default, the later sweep's data
  objective=balanced_accuracy   what decides; accuracy by default, or macro_f1 or top5_accuracy
"""

from argparse import Namespace
from dataclasses import asdict

from rich.console import Console
from rich.table import Column, Table

from sweeps.cli.answers import answer
from sweeps.cli.arguments import restricted_composer
from sweeps.cli.console import one_line
from sweeps.cli.display import Display
from sweeps.executors.base import Worker
from sweeps.report.wording import counted, sample, spelled, within
from sweeps.saved_models import comparison
from sweeps.saved_models.comparison import Comparison
from trainer.errors import InputError

MOST_CLASS_ROWS = 10
"""Of each kind."""


def _print_classes(result: Comparison, console: Console) -> None:
    rows = {row["name"]: row for row in result.classes}
    kinds = {
        "better in B": [rows[name] for name in result.better],
        "worse in B": [rows[name] for name in result.worse],
        "not tested: new in B": [row for row in result.unshared_classes if row["recall"][0] is None],
        "not tested: only in A": [row for row in result.unshared_classes if row["recall"][1] is None],
    }
    figures = (Column(name, justify="right") for name in ("images", "recall A", "recall B"))
    table = Table("class", *figures, "", box=None, pad_edge=False)
    for kind, own in kinds.items():
        for row in own[:MOST_CLASS_ROWS]:
            recalls = ("-" if recall is None else f"{recall:.3f}" for recall in row["recall"])
            table.add_row(one_line(row["name"]), f"{row['images']:,}", *recalls, kind)
        if len(own) > MOST_CLASS_ROWS:
            table.add_row(f"and {len(own) - MOST_CLASS_ROWS:,} more, in --json", "", "", "", kind)
    if table.row_count:
        console.print("", table, sep="\n")


def _print(result: Comparison, console: Console) -> None:
    sides = zip("AB", result.models, result.accuracy, result.accuracy_interval, strict=True)
    for side, model, accuracy, interval in sides:
        console.print(one_line(f"{side}: {model}"), f"   accuracy {accuracy:.3f}{within(interval)}", sep="\n")
    console.print(one_line(f"Data: {result.data}"))
    console.print(
        f"Compared on {sample(result.images, result.groups)} that neither has seen, without {result.seen:,} others. "
        f"A alone is right on {result.right_alone[0]:,}, and B alone on {result.right_alone[1]:,}."
    )
    _print_classes(result, console)
    quality, (a, b) = spelled(result.objective), (own[result.objective] for own in result.scores)
    if result.outcome == "tie":
        verdict = f"A tie: {quality} {a:.3f} against {b:.3f} is within chance on these images."
    else:
        verdict = f"{result.outcome.upper()} is better: {quality} {max(a, b):.3f} against {min(a, b):.3f}."
    console.print(f"\n{verdict}", style="bold")
    left_out = [f"Left out: {counted(len(result.skipped), 'file')}, which --json names."] * bool(result.skipped)
    for note in [*result.notes, *left_out]:
        console.print(one_line(note), style="yellow")


def compare(arguments: Namespace, worker: Worker) -> int:
    if len(arguments.targets) != 2:
        raise InputError("Name two sweeps or models, as in: python -m trainer compare A B [data.path=DIR]")
    a, b = arguments.targets
    with Display() as display:
        result = comparison.compare(a, b, restricted_composer(arguments, *comparison.KEYS), worker, display)
    answer(arguments, lambda: asdict(result), lambda console: _print(result, console))
    return 0
