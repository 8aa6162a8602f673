"""How the commands answer: in words, as JSON or as CSV."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rich.console import Console

from sweeps.cli.console import one_line, plain_console
from sweeps.cli.streams import data_output
from sweeps.report.spreadsheet import write_csv


def answer(arguments: Namespace, as_json: Callable[[], Any], show: Callable[[Console], None]) -> None:
    show(plain_console(stderr=arguments.json))
    if arguments.json:
        print(json.dumps(as_json(), allow_nan=False), flush=True)


def print_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    if sys.stdout.isatty():
        rows = ([one_line(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    write_csv(data_output(), header, rows)
