"""How long work tells its caller where it stands."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with a label, the units done and the units in all."""


def silent(label: str, done: int, total: int) -> None:
    """A `Progress` that shows nothing."""
