"""What `SWEEP[:TRIAL]` refers to."""

import re
from typing import NamedTuple

from sweeps.config.settings import Places
from sweeps.store.folder import SweepFolder, find_sweep, sweeps_root
from sweeps.store.records import Trial, winner
from trainer.errors import InputError


class Reference(NamedTuple):
    folder: SweepFolder
    trial: Trial
    """It has settings."""

    @property
    def has_model(self) -> bool:
        """In `folder.model`, which is the winner's."""
        return self.trial.number == self.folder.state.exported

    def __str__(self) -> str:
        return f"{self.folder.name}:{self.trial.number}"


def split_reference(text: str, places: Places) -> tuple[str, int | None]:
    """The sweep's name and the trial's number. A sweep's name may itself end like `:7`."""
    match = re.fullmatch(r"(.+):([0-9]{1,9})", text)
    if not match or text in (path.name for path in sweeps_root(places).glob("*")):
        return text, None
    return match[1], int(match[2])


def find_trial(places: Places, text: str | None) -> Reference:
    """Without a number, the sweep's winner, or its best trial so far. Without any text, that of the latest sweep."""
    name, number = split_reference(text, places) if text is not None else (None, None)
    folder = find_sweep(places, name)
    trials, state = folder.trials(), folder.state
    if number is None and (number := state.exported) is None:
        if not (best := winner(trials, state.objectives[0], state.leaders)):
            raise InputError(f"The sweep {folder.name} has no complete trial yet. Run it to its end first.")
        return Reference(folder, best)
    if not (trial := next((trial for trial in trials if trial.number == number), None)):
        known = f"Its trials are 0 to {max(trial.number for trial in trials)}." if trials else "It has none yet."
        raise InputError(f"The sweep {folder.name} has no trial {number}. {known}")
    if trial.settings is None:
        raise InputError(f"Trial {number} of the sweep {folder.name} was skipped and has no settings: {trial.reason}")
    return Reference(folder, trial)
