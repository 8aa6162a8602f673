"""`list`: the sweeps, and what takes up the disk."""

from argparse import Namespace
from dataclasses import asdict
from datetime import datetime

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from sweeps.cli.answers import answer
from sweeps.cli.arguments import composer_of
from sweeps.store.inventory import Entry, size_on_disk, take_inventory
from sweeps.tracking.local_runs import LocalRuns

_STATE_STYLES = {"running": "green", "damaged": "red", "failed": "red"}


def _table(entries: list[Entry]) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in ("sweep", "state", "trials", "best", "size", "last ran"):
        table.add_column(heading, justify="right" if heading in ("trials", "size") else "left", overflow="fold")
    for entry in entries:
        table.add_row(
            entry.name,
            entry.state,
            "" if entry.trials is None else str(entry.trials),
            f"{entry.best.metric} {entry.best.value:.4g}" if entry.best else "",
            decimal(entry.bytes),
            f"{datetime.fromisoformat(entry.last_ran):%Y-%m-%d %H:%M}",
            style=_STATE_STYLES.get(entry.state),
        )
    return table


def list_sweeps(arguments: Namespace) -> int:
    places = composer_of(arguments).places()
    entries, cache, runs = take_inventory(places), places.cache.open(), LocalRuns(places)
    runs.follow_move()
    cache_bytes = sum(stat.st_size for stat in cache.files().values())
    mlflow_bytes = size_on_disk(runs.database) + size_on_disk(runs.artifacts)

    def show(console: Console) -> None:
        console.print(_table(entries) if entries else f"There are no sweeps in {runs.output}.")
        for entry in entries:
            if entry.problem:
                console.print(entry.problem, style="yellow")
        console.print(f"\nMLflow: {decimal(mlflow_bytes)} in {runs.output}")
        console.print(f"Cache: {decimal(cache_bytes)} in {cache.root}")

    shown = {
        "sweeps": [asdict(entry) for entry in entries],
        "mlflow": {"path": str(runs.output), "bytes": mlflow_bytes},
        "cache": {"path": str(cache.root), "bytes": cache_bytes, "budget_bytes": cache.budget_bytes},
    }
    answer(arguments, lambda: shown, show)
    return 0
