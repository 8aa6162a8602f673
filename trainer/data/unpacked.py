"""Local copies of data that cannot be read where it lies.

All members of a copy share one file, so no name in an archive ever becomes a path on this machine. Copies are
exempt from eviction, because a running sweep reads from them; a new version of the same data replaces the old.
"""

import json
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

from filelock import FileLock

from trainer.cache import Cache, digest
from trainer.data.files import Files, add_file, require_file_count, whole_file
from trainer.errors import InputError

MAX_EXPANSION = 200
"""Times the packed size. Images hardly compress, so real data stays far below it."""
EXPANSION_ALLOWANCE = 256 * 2**20
_DISK_RESERVE = 256 * 2**20
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, KeyError)

Members = Iterable[tuple[str, IO[bytes]]]


def copies_folder(cache: Cache) -> Path:
    return cache.folder("sources")


def title_of(name: str, location: str) -> str:
    """A file's full address, whether `location` is the file or a folder above it."""
    return location if location.endswith(f"/{name}") else f"{location}/{name}"


def require_disk(cache: Cache, name: str, size: int) -> None:
    free = shutil.disk_usage(copies_folder(cache)).free
    if size > free - _DISK_RESERVE:
        raise InputError(
            f"{name} needs at least {size / 2**20:,.0f} MB in {cache.root}, which has {free / 2**20:,.0f} MB free. "
            "Set cache.dir to a larger disk."
        )


def require_sane_expansion(name: str, packed: int, unpacked: int) -> None:
    if unpacked > max(EXPANSION_ALLOWANCE, packed * MAX_EXPANSION):
        raise InputError(
            f"{name} unpacks to more than the limit of {MAX_EXPANSION} times its size. "
            "If it is sound, unpack it yourself and point data.path at the result."
        )


def unpacked(cache: Cache, name: str, version: object, packed: int, members: Callable[[], Members]) -> Files:
    """The members of what `name` stands for, copied into the cache unless this version is there already."""
    base = copies_folder(cache) / digest(name)
    data, index = base.with_suffix(".data"), base.with_suffix(".json")
    with FileLock(base.with_suffix(".lock")):
        known = json.loads(index.read_bytes()) if index.exists() and data.exists() else {}
        if known.get("version") != digest(version):
            index.unlink(missing_ok=True)
            partial = base.with_suffix(".partial")
            try:
                known = {"version": digest(version), "members": _copy(members(), partial, cache, name, packed)}
                partial.replace(data)
                partial.write_text(json.dumps(known))
                partial.replace(index)
            except _DAMAGE as error:
                cause = "it needs a password" if "password" in str(error) else str(error).partition(":\n")[0]
                raise InputError(
                    f"Cannot unpack {name}: {cause}. Copy it again, or unpack it and point data.path at the result."
                ) from error
            finally:
                partial.unlink(missing_ok=True)
        whole = whole_file(str(data))
    files: Files = {}
    for member, offset, length in known["members"]:
        add_file(files, member, whole.part(offset, length))
    return files


def _copy(members: Members, target: Path, cache: Cache, name: str, packed: int) -> list[tuple[str, int, int]]:
    places = []
    with target.open("wb") as file:
        for member, stream in members:
            start = file.tell()
            while chunk := stream.read(2**20):
                require_sane_expansion(name, packed, file.tell() + len(chunk))
                require_disk(cache, name, len(chunk))
                file.write(chunk)
            places.append((member, start, file.tell() - start))
            require_file_count(len(places))
    return places
