"""`reproduce`: trains a recorded trial again."""

from argparse import Namespace
from typing import Any

from sweeps.cli.answers import answer
from sweeps.cli.arguments import composer_of
from sweeps.cli.display import Display
from sweeps.config.keys import MOVABLE
from sweeps.config.settings import Places
from sweeps.executors.local import LocalWorker
from trainer.errors import InputError


def reproduce(arguments: Namespace, worker: LocalWorker) -> int:
    from sweeps.run.reproduce import reproduce

    composer = composer_of(arguments)
    given = composer.given()
    moved: dict[str, dict[str, Any]] = {}
    for key in [*composer.overrides.pins, *composer.overrides.dimensions]:
        section, _, name = key.partition(".")
        if key.startswith(MOVABLE) and key in given:
            moved.setdefault(section, {})[name] = given[key]
        elif section not in Places.model_fields:
            raise InputError(f"A reproduction takes its settings from the recorded run, so {key} cannot be set.")
    with Display() as display:
        result = reproduce(next(iter(arguments.targets), None), composer.places(), moved, worker, display)
    answer(arguments, result.as_json, result.show)
    return 0 if result.matches else 1
