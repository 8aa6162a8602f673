"""What the terminal shows about a data set."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from sweeps.cli.console import one_line
from trainer.data.dataset import Dataset
from trainer.data.inspection import inspect_dataset
from trainer.data.listing import SPLITS
from trainer.text import some

_MAX_CLASS_ROWS = 40
_MAX_EXAMPLES = 15


def print_short(dataset: Dataset, console: Console) -> None:
    """The few lines that a sweep starts with."""
    _print_headline(dataset, console)
    findings = dataset.findings
    if dataset.skipped:
        path, reason = dataset.skipped[0]
        _say(console, f"Left out: {_count(len(dataset.skipped), 'image')}, such as {path} ({reason}).", "yellow")
    if findings.conflicts:
        example = some(f"{path} ({label})" for path, label in findings.conflicts[0])
        _say(console, f"Conflicting labels: {_count(len(findings.conflicts), 'image')}, such as {example}.", "yellow")
    if findings.copies:
        _say(console, f"Duplicates: {_count(len(findings.copies), 'set')} of copies; none lies in two splits.")
    if dataset.skipped or findings.conflicts:
        _say(console, "`python -m trainer inspect` with the same data settings lists them.", "dim")


def print_long(dataset: Dataset, console: Console) -> None:
    report = inspect_dataset(dataset)
    _print_headline(dataset, console)
    origins = ", ".join(f"{split} {'given' if split in dataset.given_splits else 'made'}" for split in SPLITS)
    _say(console, f"Layout: {dataset.layout}. Splits: {origins}. Fingerprint: {dataset.fingerprint}.")
    console.print(_class_table(report["class_counts"]))
    smallest, largest = report["imbalance"]["smallest"], report["imbalance"]["largest"]
    _say(
        console,
        f"Imbalance: {report['imbalance']['ratio']:g} to 1, from {largest['images']:,} ({largest['class']}) "
        f"to {smallest['images']:,} ({smallest['class']})."
        if largest["images"] > smallest["images"]
        else f"Imbalance: none; each class has {_count(largest['images'], 'image')}.",
    )
    if unvalidated := [name for name, counts in report["class_counts"].items() if not counts["validation"]]:
        _say(console, f"Without a validation image: {some(unvalidated)}.", "yellow")
    _say(console, _sizes(report["image_sizes"]))
    findings = dataset.findings
    _print_list(console, "Left out", [f"{path}: {reason}" for path, reason in dataset.skipped])
    _print_list(console, "Duplicates", [some(names) for names in findings.copies])
    for title, sets in (("Conflicting labels", findings.conflicts), ("Look-alike classes", findings.look_alikes)):
        _print_list(console, title, [some(f"{path} ({label})" for path, label in members) for members in sets])


def _print_headline(dataset: Dataset, console: Console) -> None:
    counts = dataset.counts
    name = "synthetic cards (set data.path to use your own images)" if dataset.synthetic else dataset.location
    splits = ", ".join(f"{count:,} {split}" for split, count in counts.items())
    _say(console, f"Data: {name}", "bold")
    _say(console, f"{sum(counts.values()):,} images in {len(dataset.classes):,} classes: {splits}.")
    if dataset.folds:
        _say(console, f"Those are the first fold's; the folds validate {len(dataset.validated()):,} images in turn.")
    for note in dataset.findings.notes:
        _say(console, note, "yellow")


def _class_table(class_counts: dict[str, dict[str, int]]) -> Table:
    table = Table("class", box=None, pad_edge=False)
    for split in SPLITS:
        table.add_column(split, justify="right")
    names = list(class_counts)
    if len(names) > _MAX_CLASS_ROWS:
        names.sort(key=lambda name: -sum(class_counts[name].values()))
        half = _MAX_CLASS_ROWS // 2
        table.caption = f"The {half} largest and {half} smallest of {len(names):,}; --json has all."
        names = names[:half] + names[-half:]
    for name in names:
        table.add_row(name, *(f"{class_counts[name][split]:,}" for split in SPLITS))
    return table


def _sizes(sizes: dict[str, Any]) -> str:
    width, height = sizes["width"], sizes["height"]
    if len(sizes["common"]) == 1:
        return f"Image sizes: all {width['min']} x {height['min']}."
    return (
        f"Image sizes: {width['min']} to {width['max']} wide, {height['min']} to {height['max']} high, "
        f"median {width['median']} x {height['median']}."
    )


def _print_list(console: Console, title: str, lines: Sequence[str]) -> None:
    _say(console, f"{title}: {len(lines):,}" if lines else f"{title}: none.", "yellow" if lines else "")
    for line in lines[:_MAX_EXAMPLES]:
        _say(console, f"  {line}")
    if len(lines) > _MAX_EXAMPLES:
        _say(console, f"  and {len(lines) - _MAX_EXAMPLES:,} more; --json has all.")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _say(console: Console, line: str, style: str = "") -> None:
    console.print(one_line(line), style=style)
