"""`python -m trainer`: reads the arguments, runs the command and turns its end into an exit status."""

import argparse
import gc
import os
import pkgutil
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from sweeps.cli.streams import guard_streams, lost_output, use_utf8_names
from sweeps.executors.local import LocalWorker
from trainer.errors import InputError, WorkerError, as_refusal, guess


class Command(NamedTuple):
    function: str
    """`module:name`, imported only when it is asked for."""
    most_targets: int = 0
    """How many words that are no settings it takes."""
    has_worker: bool = False
    options: tuple[str, ...] = ()
    """The options that are its own."""


COMMANDS = {
    "reproduce": Command("sweeps.cli.commands.reproduce:reproduce", 1, has_worker=True),
    "inspect": Command("sweeps.cli.commands.inspect:inspect", 1),
    "audit": Command("sweeps.cli.commands.audit:audit", 1, has_worker=True),
    "ui": Command("sweeps.cli.commands.ui:ui", options=("port",)),
    "list": Command("sweeps.cli.commands.list:list_sweeps"),
    "clean": Command("sweeps.cli.commands.clean:clean", sys.maxsize),
    "report": Command("sweeps.cli.commands.report:report", 1),
    "predict": Command(
        "sweeps.cli.commands.predict:predict", sys.maxsize, has_worker=True, options=("model", "top_k", "csv")
    ),
    "explain": Command(
        "sweeps.cli.commands.explain:explain", sys.maxsize, has_worker=True, options=("model", "label", "to")
    ),
    "evaluate": Command(
        "sweeps.cli.commands.evaluate:evaluate", 1, has_worker=True, options=("model", "split", "csv", "per_image")
    ),
    "export": Command(
        "sweeps.cli.commands.export:export",
        1,
        options=("model", "to", "format", "quantize", "allow_loss", "familiar", "overwrite"),
    ),
    "compare": Command("sweeps.cli.commands.compare:compare", 2, has_worker=True),
    "refit": Command("sweeps.cli.commands.refit:refit", 1, has_worker=True),
    "ensemble": Command("sweeps.cli.commands.ensemble:ensemble", 1, has_worker=True),
}
SWEEP = Command("sweeps.cli.commands.sweep:sweep", has_worker=True)
DRY_RUN = Command("sweeps.cli.commands.sweep:dry_run")
USAGE = """
  python -m trainer [KEY=VALUE ...]                     one training run
  python -m trainer -m sweep=NAME [KEY=VALUE ...]       a named sweep; the same command again resumes it
  python -m trainer -m KEY=A,B 'KEY=interval(A,B)'      a sweep of your own
  python -m trainer --from SWEEP[:TRIAL] [-m] [KEY=...] start from that trial's settings, by default the winner's
  python -m trainer reproduce [SWEEP | RUN_ID]          train the best trial again and compare
  python -m trainer inspect data.path=DIR               what is in the data, and what is wrong with it
  python -m trainer audit data.path=DIR                 labels that are probably wrong, most suspect first
  python -m trainer ui                                  see the runs in MLflow
  python -m trainer list                                the sweeps and their sizes
  python -m trainer report [SWEEP]                      write report.html and trials.csv
  python -m trainer predict IMAGES... [--model MODEL]   label files or folders, by default with the latest winner
  python -m trainer explain IMAGES... [--model MODEL]   a heat map of what decided each label
  python -m trainer evaluate data.path=DIR              score a model on other labelled images
  python -m trainer export [MODEL] [--to PLACE]         write a model for use elsewhere, and check it
  python -m trainer compare A B [data.path=DIR]         two sweeps or models, on images that neither has seen
  python -m trainer refit [SWEEP[:TRIAL]]               the winner's settings, trained on all labelled images
  python -m trainer ensemble [SWEEP]                    combine the best trials, if that helps
  python -m trainer clean [SWEEP ...]                   empty the cache, or remove the sweeps that you name"""
_USAGE_WIDTH = 54
"""Of the commands in it, which their descriptions follow."""
PLACE_KEYS = "output.dir=DIR says where the sweeps are (runs), and cache.dir=DIR where the cache is."
COMMON_KEYS = """common keys (--cfg job lists them all, and docs/settings.md explains them):
  data.path  input.resolution  input.batch_size  freeze.depth  optimizer.lr  train.epochs  objective  seed
  sweep.name  sweep.n_trials  sweep.timeout  sweep.sampler  sweep.pruner  output.dir  cache.dir"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See --help.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser("python -m trainer", USAGE, add_help=False, allow_abbrev=False)
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument("-h", "--help", action="store_true", help="show this text")
    parser.add_argument("-m", "--multirun", action="store_true", help="run a sweep")
    parser.add_argument("--from", dest="start", metavar="SWEEP[:TRIAL]", help="start from this trial's settings")
    parser.add_argument("--dry-run", action="store_true", help="show the plan and train nothing")
    parser.add_argument("--json", action="store_true", help="print one JSON value; all else goes to standard error")
    parser.add_argument("-c", "--cfg", choices=["job"], help="show the settings and train nothing")
    parser.add_argument("--resolve", action="store_true", help=argparse.SUPPRESS)  # Hydra's; --cfg always resolves.
    parser.add_argument("-cd", "--config-dir", metavar="DIR", help="a folder with config files of your own")
    parser.add_argument("-cn", "--config-name", metavar="NAME", default="config", help="the primary config file")
    parser.add_argument("--port", type=int, help="the port for `ui`")
    use = parser.add_argument_group("predict, evaluate and export")
    use.add_argument(
        "--model",
        help="a sweep's name, SWEEP:TRIAL, SWEEP/refit, SWEEP/ensemble, a .keras file, or what `export` wrote",
    )
    use.add_argument("--top-k", "--top", type=int, metavar="K", help="predict the K likeliest classes")
    use.add_argument("--label", metavar="CLASS", help="explain this class, and not the predicted one")
    use.add_argument("--csv", action="store_true", default=None, help="print the table as CSV")
    use.add_argument("--split", choices=["train", "validation", "test", "all"], help="evaluate this split of the data")
    use.add_argument("--per-image", action="store_true", default=None, help="evaluate: a row of CSV for each image")
    use.add_argument(
        "--to", metavar="PLACE", help="the folder to write to; for export also s3://BUCKET/PREFIX or models:/NAME"
    )
    use.add_argument("--format", action="append", help="export also as savedmodel, onnx or litert; join with commas")
    use.add_argument("--quantize", choices=["int8"], type=str.lower, help="write ONNX and LiteRT files in int8")
    use.add_argument("--allow-loss", type=float, metavar="POINTS", help="the accuracy that int8 may cost; by default 1")
    use.add_argument("--familiar", action="store_true", default=None, help="those formats also tell unfamiliar images")
    use.add_argument("--overwrite", action="store_true", default=None, help="replace an earlier export")
    return parser


def _help_of(name: str, parser: argparse.ArgumentParser) -> str:
    """Its line of the usage, its module's docstring and its own options."""
    command, formatter = COMMANDS[name], argparse.HelpFormatter(parser.prog)
    line = next(line.strip() for line in USAGE.splitlines() if line.split()[3:4] == [name])
    formatter.start_section("options")
    wanted = (*command.options, "json", "config_dir", "config_name")
    actions = dict.fromkeys(parser._option_string_actions.values())
    formatter.add_arguments([action for action in actions if action.dest in wanted])
    formatter.end_section()
    about = pkgutil.resolve_name(command.function.partition(":")[0]).__doc__.strip()
    return f"usage: {line[:_USAGE_WIDTH].strip()}\n\n{about}\n\n{formatter.format_help()}\n{PLACE_KEYS}"


def _is_setting(word: str) -> bool:
    """The name of a file may hold `=` too."""
    return bool(re.match(r"[+~]*[\w.]+=", word)) and not os.path.lexists(word)


def _refuse_foreign_options(arguments: argparse.Namespace) -> None:
    own = COMMANDS.get(arguments.command, SWEEP).options
    for name in (name for command in COMMANDS.values() for name in command.options):
        if name not in own and getattr(arguments, name) is not None:
            owners = ", ".join(word for word, command in COMMANDS.items() if name in command.options)
            raise InputError(f"--{name.replace('_', '-')} goes only with {owners}. See --help.")
    if arguments.csv and arguments.json:
        raise InputError("--csv and --json both ask for standard output. Choose one.")


def _unknown_option(flag: str, parser: argparse.ArgumentParser) -> InputError:
    from sweeps.config.keys import fields

    name = flag.lstrip("-").partition("=")[0].replace("-", "_")
    settings = [f"{key}=VALUE" for key in fields() if name in (key, key.rpartition(".")[2], key.removesuffix(".path"))]
    near = " or ".join(settings) or guess(flag, parser._option_string_actions)
    hint = f"Did you mean {near}?" if near else "--help lists them."
    return InputError(f"{flag} is not an option. {hint} Settings are written KEY=VALUE.")


def _unknown_command(word: str) -> InputError:
    near = f"data.path={word}" if Path(word).is_dir() else guess(word, COMMANDS)
    hint = f"Did you mean {near}?" if near else "Training needs none, and --help lists the others."
    return InputError(f"{word} is not a command. {hint} Settings are written KEY=VALUE.")


def _parse(parser: argparse.ArgumentParser, words: Sequence[str]) -> argparse.Namespace:
    arguments, unknown = parser.parse_known_intermixed_args(words)
    if flags := [word for word in unknown if word.startswith("-")]:
        raise _unknown_option(flags[0], parser)
    rest = [*arguments.words, *unknown]
    arguments.command = rest.pop(0) if rest and rest[0].isalpha() else None
    if arguments.command not in (None, *COMMANDS):
        raise _unknown_command(arguments.command)
    if arguments.command and arguments.dry_run:
        raise InputError(f"--dry-run shows the plan of a run or a sweep; it does not go with {arguments.command}.")
    if arguments.start is not None and arguments.command not in (None, "inspect"):
        raise InputError(f"--from starts a run or a sweep; it does not go with {arguments.command}. See --help.")
    most = COMMANDS[arguments.command].most_targets if arguments.command else 0
    arguments.targets = [word for word in rest if not _is_setting(word)][:most]
    taken = set(arguments.targets)
    arguments.overrides = [word for word in rest if word not in taken]
    _refuse_foreign_options(arguments)
    return arguments


def _complain(text: str) -> None:
    from sweeps.cli.console import plain_console

    plain_console(stderr=True).print(text)


def _answered(status: int, *, is_needed: bool = True) -> int:
    """What a sweep prints is in its folder too, so it ends well without it."""
    if lost := lost_output():
        if is_needed:
            _complain(f"Error: {lost}")
            return 2
        _complain(f"{lost} The results are saved, and the same command prints them again.")
    return status


def _dispatch(words: Sequence[str]) -> int:
    parser = _parser()
    arguments = _parse(parser, words)
    if arguments.help or arguments.cfg:
        from sweeps.cli.commands import show

        if not arguments.help:
            return _answered(show.show_config(arguments))
        if arguments.command:
            print(_help_of(arguments.command, parser))
        else:
            print(parser.format_help(), show.groups_help(arguments), "", COMMON_KEYS, sep="\n")
        return _answered(0)
    command = COMMANDS.get(arguments.command, DRY_RUN if arguments.dry_run else SWEEP)
    if not command.has_worker:
        return _answered(pkgutil.resolve_name(command.function)(arguments))
    # First of all, so that the worker loads TensorFlow while this process reads the settings and the data.
    runs_here = arguments.command in ("predict", "evaluate") and (arguments.model or "").lower().endswith(".onnx")
    with LocalWorker(is_lazy=True) if runs_here else LocalWorker() as worker:
        status = pkgutil.resolve_name(command.function)(arguments, worker)
    return _answered(status, is_needed=command is not SWEEP)


def main(words: Sequence[str]) -> int:
    try:
        return _dispatch(words)
    except WorkerError as error:
        _complain(f"{error.log.expandtabs()}\nError: {error}")
        return 1
    except KeyboardInterrupt:
        resumes = COMMANDS.keys().isdisjoint(words)
        print("Interrupted." + " The same command goes on from here." * resumes, file=sys.stderr)
        return 130
    except Exception as error:
        if not (refusal := as_refusal(error)):
            raise
        _complain(f"Error: {refusal}")
        return 2


def run() -> NoReturn:
    use_utf8_names()
    guard_streams()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports make most of this process's objects, and collecting often would only scan them again.
    gc.set_threshold(100_000, 20, 20)
    status = main(sys.argv[1:])
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # Everything is written by now, and unloading MLflow would take half a second.
