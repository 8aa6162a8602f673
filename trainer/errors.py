"""Errors that are the user's to mend."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Bad input. The message names the cause and the mend; the command line shows it without a traceback."""


def nearest(typed: str, choices: Iterable[str]) -> str:
    """The valid choice that is closest to what was typed."""
    return max(choices, key=lambda choice: difflib.SequenceMatcher(None, typed.lower(), choice.lower()).ratio())


def unknown_choice(key: str, typed: object, choices: Iterable[str]) -> str:
    """The message for a value that is none of `choices`."""
    valid = list(choices)
    return f"{key}={typed} is not valid. Did you mean {key}={nearest(str(typed), valid)}? Choices: {', '.join(valid)}."
