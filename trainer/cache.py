"""A folder of derived files that processes share, written atomically and kept under a disk budget."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic_core import to_jsonable_python

FORMAT = 1
"""Raise this when the same key would give other bytes."""


def digest(*parts: object) -> str:
    """A short, stable hash of JSON-like values, settings and dataclasses."""
    text = json.dumps(to_jsonable_python(parts), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Cache:
    root: Path
    budget_bytes: int

    def folder(self, kind: str) -> Path:
        """The folder for one kind of entry."""
        folder = self.root / f"v{FORMAT}" / kind
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def path(self, kind: str, key: object) -> Path:
        """Where an entry lies, if it has been made."""
        return self.folder(kind) / f"{digest(key)}.entry"

    def fetch(self, kind: str, key: object, write: Callable[[Path], None]) -> Path:
        """The entry's file, which `write` makes first if it is missing. Open it at once: it may be evicted later."""
        path = self.path(kind, key)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                partial = path.with_suffix(".partial")
                try:
                    write(partial)
                    partial.replace(path)
                finally:
                    partial.unlink(missing_ok=True)
                self.trim()
            os.utime(path)
        return path

    def fits(self, size_bytes: int) -> bool:
        """Whether new entries of this size are worth writing: they leave room for others, and on the disk."""
        free = shutil.disk_usage(self.folder("")).free
        return size_bytes <= min(self.budget_bytes, free) // 2

    def trim(self) -> None:
        """Evict the entries that were used longest ago until the rest are within the budget."""
        entries = []
        for path in self.folder("").glob("*/*.entry"):
            with suppress(FileNotFoundError):
                entries.append((path.stat(), path))
        excess = sum(stat.st_size for stat, _ in entries) - self.budget_bytes
        for stat, path in sorted(entries, key=lambda entry: entry[0].st_mtime):
            if excess <= 0:
                break
            with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=0):
                path.unlink(missing_ok=True)
                excess -= stat.st_size
