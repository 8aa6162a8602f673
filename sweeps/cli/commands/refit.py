"""`refit`: the winner's settings, trained on all labelled images.

It trains for as long as the sweep found best, and keeps the sweep's calibration. No image is left to score it on, so
its scores are the sweep's. Other commands take the model as --model SWEEP/refit.

  data.path=DIR   where the images are now; those that were added since the sweep are used too
"""

import shlex
from argparse import Namespace

from rich.console import Console

from sweeps.cli.answers import answer
from sweeps.cli.arguments import restricted_composer
from sweeps.cli.console import one_line
from sweeps.cli.display import Display
from sweeps.config.keys import MOVABLE
from sweeps.executors.local import LocalWorker
from sweeps.saved_models import refitting
from sweeps.saved_models.derived import moved_keys
from sweeps.saved_models.finding import REFIT


def _print(result: refitting.Refit, console: Console) -> None:
    scores = " and ".join(
        f"{own['accuracy']:.3f} on {split}" for split in ("validation", "test") if (own := result.scores[split])
    )
    length = f" for {result.epochs:,} epochs" * (result.epochs > 1)
    console.print(
        f"Refit:  {result.sweep}:{result.trial} on all {result.images:,} images{length}, with the sweep's calibration",
        style="bold",
    )
    console.print(f"Scores: the sweep's, with accuracy {scores}. No image is left to score this model on.")
    console.print(f"Model:  {result.model}")
    for note in result.notes:
        console.print(one_line(note), style="yellow")
    console.print(f"Use it with --model {shlex.quote(f'{result.sweep}/{REFIT}')}")


def refit(arguments: Namespace, worker: LocalWorker) -> int:
    composer, target = restricted_composer(arguments, *MOVABLE), next(iter(arguments.targets), None)
    with Display() as display:
        result = refitting.refit(target, composer.places(), moved_keys(composer), worker, display)
    answer(arguments, result.as_json, lambda console: _print(result, console))
    return 0
