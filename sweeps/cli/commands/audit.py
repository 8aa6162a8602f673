"""`audit`: labels that are probably wrong, the most suspect first, and images that fit no class.

Every labelled image is judged by a ridge head on frozen features that was fitted without it, its copies and its group.
A table and a page of pictures go into a new folder in runs/audits/, and none of your files changes. Correct the
table's column `label`, and give it to a sweep as data.corrections=FILE, beside the same data.path.

It takes any data.* key, and backbone=, backbone.* and input.resolution for other features.
"""

from argparse import Namespace

from rich.console import Console
from rich.table import Column, Table

from sweeps.audit.files import sweep_command
from sweeps.audit.result import Audit
from sweeps.audit.running import run_audit
from sweeps.cli.answers import answer
from sweeps.cli.arguments import composer_of, take_target_as_data
from sweeps.cli.console import one_line
from sweeps.cli.display import Display
from sweeps.executors.base import Worker

MOST_SUSPECT_ROWS, MOST_STRAY_ROWS = 15, 5


def _print_list(console: Console, title: str, header: list[str], rows: list[list[str]], most: int) -> None:
    console.print(f"\n{title}: {len(rows):,}{f', of which the first {most}' * (len(rows) > most)}", style="bold")
    table = Table(*header[:-1], Column(header[-1], justify="right"), box=None, pad_edge=False)
    for row in rows[:most]:
        table.add_row(*row)
    if rows:
        console.print(table)


def _print(found: Audit, console: Console) -> None:
    console.print(one_line(f"Data: {found.data}"), style="bold")
    console.print(
        f"{found.images:,} images, each judged by the others with {found.backbone}. "
        f"{found.agreement:.1%} got the label that they have."
    )
    for note in found.notes:
        console.print(one_line(note), style="yellow")
    suspects = [[own.path, own.label, own.suggested or "", f"{own.score:.3f}"] for own in found.suspects]
    _print_list(console, "With a likelier label", ["path", "label", "suggested", "score"], suspects, MOST_SUSPECT_ROWS)
    strays = [[own.path, own.label, f"{own.remoteness:.1f}"] for own in found.strays]
    _print_list(console, "Fitting no class", ["path", "label", "remoteness"], strays, MOST_STRAY_ROWS)
    console.print(f"\nPictures: {found.page}\nTable:    {found.csv}")
    if suspects or strays:
        console.print("Correct the table's column `label`, where an empty cell leaves an image out. Then:")
        console.print(f"  {sweep_command(found)}")


def audit(arguments: Namespace, worker: Worker) -> int:
    take_target_as_data(arguments)
    with Display() as display:
        found = run_audit(composer_of(arguments), worker, display)
    answer(arguments, found.as_json, lambda console: _print(found, console))
    return 0
