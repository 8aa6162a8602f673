"""`clean`: empties the cache, or removes sweeps."""

from argparse import Namespace
from dataclasses import asdict

from rich.console import Console
from rich.filesize import decimal

from sweeps.cli.answers import answer
from sweeps.cli.arguments import composer_of
from sweeps.config.settings import Places
from sweeps.store.removal import remove_sweeps
from trainer.errors import InputError


def clean(arguments: Namespace) -> int:
    composer = composer_of(arguments)
    typed = [*composer.overrides.pins, *composer.overrides.dimensions]
    if "sweep.name" in typed or ("sweep" in typed and not arguments.targets):
        raise InputError("To remove a sweep, give its name as `list` shows it: python -m trainer clean NAME.")
    (_remove if arguments.targets else _empty_cache)(arguments, composer.places())
    return 0


def _empty_cache(arguments: Namespace, places: Places) -> None:
    cache = places.cache.open()
    freed, kept = cache.empty()

    def show(console: Console) -> None:
        console.print(f"Freed {decimal(freed)} of cache in {cache.root}. No result was removed.")
        if kept:
            console.print(f"Kept {decimal(kept)}, which a running command uses or you may not remove.")

    shown = {"path": str(cache.root), "freed_bytes": freed, "kept_bytes": kept}
    answer(arguments, lambda: {"freed_bytes": freed, "cache": shown, "sweeps": []}, show)


def _remove(arguments: Namespace, places: Places) -> None:
    removed = remove_sweeps(places, arguments.targets)
    freed = sum(sweep.freed_bytes for sweep in removed)

    def show(console: Console) -> None:
        for sweep in removed:
            runs = f" and its {sweep.runs} runs in MLflow" if sweep.runs else ""
            console.print(f"Removed {sweep.name}{runs}, which freed {decimal(sweep.freed_bytes)}.")
            for note in sweep.notes:
                console.print(note, style="yellow")

    answer(arguments, lambda: {"freed_bytes": freed, "cache": None, "sweeps": [*map(asdict, removed)]}, show)
