"""Compare the test errors of `sweep=auto`, the last release and other tools, each given the same wall time.

    python benchmarks/errors.py lay-out NAME SETS [--clone DIR]
    python benchmarks/errors.py run SETS/NAME ... --out FILE [--way NAME ...] [--budget 300] [--peer-python PYTHON]
    python benchmarks/errors.py table FILE

`run` appends each result to the file and leaves out what it has already, so the whole can be run piece by piece.
Peers need an environment of their own, with the packages in benchmarks/peers.txt.
"""

import argparse
import json
import shutil
import sys
import tempfile
from itertools import product
from pathlib import Path

from comparison.process_tree import CommandFailed
from comparison.ways import OURS
from equal_time import cards, sets, ways
from equal_time.table import Run, table

from trainer.errors import InputError

CARDS = "cards"


def _recorded(file: Path) -> list[Run]:
    return [Run(**json.loads(line)) for line in file.read_text().splitlines()]


def lay_out(options: argparse.Namespace) -> int:
    if (folder := options.sets / options.name).exists():
        raise InputError(f"{folder} exists already.")
    if options.name == CARDS:
        sets.write(cards.pictures(), folder)
        return 0
    source = sets.SOURCES[options.name]
    if not options.clone:
        raise InputError(f"Clone https://github.com/{source.repository}, and give its folder with --clone.")
    sets.write(source.pictures(sets.Clone(options.clone, source.commit)), folder)
    return 0


def run(options: argparse.Namespace) -> int:
    if missing := [folder for folder in options.data if not (folder / "test").is_dir()]:
        raise InputError(f"{missing[0]} has no folder test. Make it with lay-out.")
    python = shutil.which(options.peer_python or "")
    if not python and not ways.ALL_PEERS.keys().isdisjoint(options.way):
        raise InputError("Peers need --peer-python, an interpreter with the packages in benchmarks/peers.txt.")
    options.out.touch()
    failures = 0
    for folder, way, budget, seed in product(options.data, options.way, options.budget, options.seeds):
        if (key := (folder.name, way, budget, seed)) in (earlier[:4] for earlier in _recorded(options.out)):
            continue
        print(f"{folder.name}, {way}, {budget:g} s, seed {seed}", file=sys.stderr)
        try:
            with tempfile.TemporaryDirectory() as work:
                given = folder.absolute(), budget, seed, Path(work), str(Path(python or "").absolute())
                usage, answer = ways.run(way, *given)
        except CommandFailed as error:
            failures += 1
            print(f"  failed: {error}", file=sys.stderr)
            continue
        result = Run(*key, usage.seconds, 1 - answer.accuracy, answer.images, answer.winner)
        with options.out.open("a") as file:
            print(json.dumps(result._asdict()), file=file)
    show(options)
    return 1 if failures else 0


def show(options: argparse.Namespace) -> int:
    print(table(_recorded(options.out)))
    return 0


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)

    command = commands.add_parser("lay-out", help="write a set as train, validation and test folders")
    command.set_defaults(command=lay_out)
    command.add_argument("name", choices=[*sets.SOURCES, CARDS])
    command.add_argument("sets", type=Path, help="the folder that gets it")
    command.add_argument("--clone", type=Path, help="a clone of the set's repository; the cards need none")

    command = commands.add_parser("run", help="measure what the file lacks")
    command.set_defaults(command=run)
    command.add_argument("data", nargs="+", type=Path, help="folders with train, validation and test")
    command.add_argument("--out", type=Path, required=True, help="a JSON-lines file that each result is appended to")
    command.add_argument("--way", nargs="+", choices=ways.WAYS, default=[OURS])
    command.add_argument("--budget", nargs="+", type=float, default=[300.0], help="in seconds")
    command.add_argument("--seeds", nargs="+", type=int, default=[0])
    command.add_argument("--peer-python", help="the interpreter of the peers' environment")

    command = commands.add_parser("table", help="summarise a file of results")
    command.set_defaults(command=show)
    command.add_argument("out", type=Path, metavar="FILE")
    return parser.parse_args()


if __name__ == "__main__":
    try:
        options = parse_options()
        sys.exit(options.command(options))
    except (InputError, FileNotFoundError) as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
