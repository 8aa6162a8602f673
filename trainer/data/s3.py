"""An s3:// prefix, mirrored into the cache. An object is fetched again only when it has changed."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from filelock import FileLock

from trainer.cache import Cache, digest
from trainer.data.files import Files, add_file, clean_name, is_clutter, require_file_count, whole_file
from trainer.data.threads import in_threads
from trainer.data.unpacked import copies_folder, require_disk
from trainer.errors import InputError
from trainer.progress import Progress

PAGE_SIZE = 1000
_DOWNLOADS = 16


def fetch_s3(url: str, with_neighbours: bool, cache: Cache, progress: Progress) -> tuple[Files, str | None]:
    """The files under a prefix. If the address is one object's, its name too, and its neighbours only if asked."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    with _explained(url):
        config = Config(connect_timeout=5, max_pool_connections=_DOWNLOADS, retries={"total_max_attempts": 3})
        client = boto3.Session().client("s3", config=config)
        first = client.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents", [])
        is_object = bool(first) and first[0]["Key"] == key and not key.endswith("/")
        folder, _, chosen = key.rpartition("/") if is_object else (key.rstrip("/"), "", "")
        prefix = f"{folder}/" if folder else ""
        listed = first if is_object and not with_neighbours else _list(client, bucket, prefix)
        objects = [entry for entry in listed if not is_clutter(entry["Key"].removeprefix(prefix))]
        if not objects:
            raise InputError(f"Nothing is stored under {url}. Check the prefix, whose letter case matters.")
        paths = _mirror(client, bucket, objects, url, cache, progress)
    files: Files = {}
    for entry, path in zip(objects, paths, strict=True):
        add_file(files, clean_name(entry["Key"].removeprefix(prefix)), whole_file(str(path)))
    return files, clean_name(chosen) or None


def _list(client: Any, bucket: str, prefix: str) -> list[dict[str, Any]]:
    objects: list[dict[str, Any]] = []
    paging = {"PageSize": PAGE_SIZE}
    for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix, PaginationConfig=paging):
        objects += [entry for entry in page.get("Contents", []) if not entry["Key"].endswith("/")]
        require_file_count(len(objects))
    return objects


def _mirror(
    client: Any, bucket: str, objects: list[dict[str, Any]], url: str, cache: Cache, progress: Progress
) -> list[Path]:
    """Local files are named by a hash, so a key never becomes a path."""
    mirror = copies_folder(cache) / digest(client.meta.endpoint_url, url.rstrip("/"))
    mirror.mkdir(exist_ok=True)
    wanted = {digest(entry["Key"], entry["ETag"], entry["Size"]): entry for entry in objects}

    def download(name: str) -> None:
        entry, partial = wanted[name], mirror / f"{name}.partial"
        with partial.open("wb") as file:
            shutil.copyfileobj(client.get_object(Bucket=bucket, Key=entry["Key"], IfMatch=entry["ETag"])["Body"], file)
        partial.replace(mirror / name)

    with FileLock(mirror.with_suffix(".lock")):
        present = set(os.listdir(mirror))  # noqa: PTH208 - only the names are needed
        for outdated in present - wanted.keys():
            (mirror / outdated).unlink()
        missing = [name for name in wanted if name not in present]
        if missing:
            require_disk(cache, url, sum(wanted[name]["Size"] for name in missing))
            list(in_threads(download, missing, "Downloading", progress, _DOWNLOADS))
    return [mirror / name for name in wanted]


@contextmanager
def _explained(url: str) -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, ClientError, ValueError) as error:
        raise InputError(
            f"Cannot read {url}: {str(error).rstrip('.')}. Check the address, the credentials (AWS_PROFILE, or "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY) and, for a server other than Amazon's, AWS_ENDPOINT_URL."
        ) from error
