"""Where an export goes. It replaces nothing but an earlier export, and that only when asked."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from sweeps.run.preparation import ensure_writable
from sweeps.saved_models.unwrapping import INCOMING
from trainer.durable import flush, replacing
from trainer.errors import DiskFull, InputError, as_disk_full
from trainer.export.model_files import MODEL_CARD
from trainer.text import some

_INCOMING_CARD = f"{INCOMING}/{MODEL_CARD}"


class Destination(Protocol):
    def deliver(self, staged: Path, files: Sequence[str], origin: str) -> str:
        """Returns what to give `--model` for it."""


class Storage(Protocol):
    """Files by their path below `location`, written with forward slashes."""

    location: str

    def find(self, name: str) -> list[str]:
        """The file of this name, or the files in the folder of this name."""

    def read(self, name: str) -> bytes: ...

    def write(self, name: str, source: Path) -> None: ...

    def copy(self, name: str, target: str) -> None:
        """Like `write`, it happens wholly or not at all."""

    def remove(self, name: str) -> None: ...


def listed_files(card: bytes) -> list[str]:
    """Those that an export's card lists, and none for any other file. No name leads out of the export."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        return [name for name in json.loads(card)["export"]["files"] if not {"", ".", ".."} & set(name.split("/"))]
    return []


class Shelf:
    """A storage that may hold other files. `names` are the files and folders that the export will have at its top."""

    def __init__(self, storage: Storage, names: Sequence[str], overwrite: bool) -> None:
        self._storage, self._names, self._overwrite = storage, names, overwrite
        self._earlier_export()

    def _listed(self, card: str) -> set[str]:
        is_there = card in self._storage.find(card.partition("/")[0])
        return set(listed_files(self._storage.read(card)) if is_there else ())

    def _earlier_export(self) -> set[str]:
        storage = self._storage
        earlier = self._listed(MODEL_CARD) | self._listed(_INCOMING_CARD)
        if foreign := sorted({file for name in self._names for file in storage.find(name)} - earlier):
            raise InputError(
                f"{storage.location} holds {some(foreign, 3)}, which no export wrote. Choose another --to."
            )
        if earlier and not self._overwrite:
            raise InputError(f"{storage.location} holds an earlier export. Add --overwrite, or choose another --to.")
        return earlier

    def deliver(self, staged: Path, files: Sequence[str], origin: str) -> str:
        """Wherever it is cut short, an earlier export or the new one is whole, and no two models are mixed."""
        storage = self._storage
        if not self._earlier_export():
            for name in sorted(files, key=lambda name: name != MODEL_CARD):  # The card marks the rest as ours.
                storage.write(name, staged / name)
            return storage.location
        with _adding("The earlier export is kept."):
            self._move_in()  # What a command that was cut short has left.
            try:
                for name in sorted(files, key=lambda name: name == MODEL_CARD):
                    storage.write(f"{INCOMING}/{name}", staged / name)
            except BaseException:
                with suppress(InputError):
                    self._clear_incoming()
                raise
        with _adding(f"The new export is whole in {storage.location}/{INCOMING}, or in its place already."):
            self._move_in()
        return storage.location

    def _move_in(self) -> None:
        """It copies, so that the incoming export stays whole until the one in its place is."""
        if files := self._listed(_INCOMING_CARD):
            for name in sorted(self._listed(MODEL_CARD) - {MODEL_CARD}):
                self._storage.remove(name)
            for name in [MODEL_CARD, *sorted(files - {MODEL_CARD})]:
                self._storage.copy(f"{INCOMING}/{name}", name)
        self._clear_incoming()

    def _clear_incoming(self) -> None:
        for name in sorted(self._storage.find(INCOMING), key=lambda name: name != _INCOMING_CARD):
            self._storage.remove(name)


@contextmanager
def _adding(state: str) -> Iterator[None]:
    """Tells what a failure has left."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{error} {state}") from error


class Folder:
    def __init__(self, path: Path) -> None:
        self._path, self.location = path, str(path)
        ensure_writable("--to", path)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if as_disk_full(error):
                raise DiskFull(f"The disk of {self._path} is full. Free some space, or choose another --to.") from error
            raise InputError(f"Cannot export to {self._path}: {error}. Choose another --to.") from error

    def find(self, name: str) -> list[str]:
        path = self._path / name
        if path.is_dir() and not path.is_symlink():
            return [file.relative_to(self._path).as_posix() for file in path.rglob("*") if not file.is_dir()]
        return [name] if os.path.lexists(path) else []

    def read(self, name: str) -> bytes:
        with self._explained():
            return (self._path / name).read_bytes()

    def write(self, name: str, source: Path) -> None:
        try:
            with self._explained(), source.open("rb") as original, replacing(self._path / name) as copy:
                shutil.copyfileobj(original, copy)
        finally:
            self._remove_empty_folders(name)

    def copy(self, name: str, target: str) -> None:
        source, spare = self._path / name, self._path / INCOMING / ".partial"
        with self._explained():
            spare.unlink(missing_ok=True)
            try:
                spare.hardlink_to(source)  # It takes neither time nor space, but some file systems have none.
            except OSError:
                shutil.copyfile(source, spare)
                flush(spare)
            (self._path / target).parent.mkdir(parents=True, exist_ok=True)
            spare.replace(self._path / target)

    def remove(self, name: str) -> None:
        with self._explained():
            (self._path / name).unlink(missing_ok=True)
        self._remove_empty_folders(name)

    def _remove_empty_folders(self, name: str) -> None:
        with suppress(OSError):
            for folder in Path(name).parents[:-1]:
                (self._path / folder).rmdir()
