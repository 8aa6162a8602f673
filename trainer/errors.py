"""Errors that reach the user, and hints for mending them."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Bad input. The message names the cause and the mend; the command line shows it without a traceback."""


class WorkerError(Exception):
    """The trainer crashed. The message is one line; `log` has the rest."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


def nearest(typed: str, choices: Iterable[str]) -> str:
    """The valid choice that is closest to what was typed."""
    return max(choices, key=lambda choice: difflib.SequenceMatcher(None, typed.lower(), choice.lower()).ratio())


def unknown_choice(key: str, typed: object, choices: Iterable[str]) -> str:
    """The message for a value that is none of `choices`."""
    valid = list(choices)
    return f"{key}={typed} is not valid. Did you mean {key}={nearest(str(typed), valid)}? Choices: {', '.join(valid)}."
