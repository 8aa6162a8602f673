"""An export under an s3:// prefix."""

from http import HTTPStatus
from pathlib import Path

from botocore.exceptions import ClientError

from sweeps.saved_models.exporting.destinations import listed_files
from sweeps.saved_models.unwrapping import INCOMING
from trainer.data.storage.s3 import explained, new_client, read_object, status_of
from trainer.errors import InputError
from trainer.export.model_files import CONVERSIONS, MODEL_CARD, MODEL_FILE, REFERENCE_FILE
from trainer.progress import Progress


class Bucket:
    def __init__(self, url: str) -> None:
        folder, _, last = url.rstrip("/").removesuffix("/saved_model.pb").rpartition("/")
        names_a_file = last in (MODEL_CARD, MODEL_FILE, *CONVERSIONS.values())
        self.location = folder if names_a_file else url.rstrip("/")
        self._conversion = last if last in CONVERSIONS.values() else ""
        self._bucket, _, self._prefix = f"{self.location}/".removeprefix("s3://").partition("/")
        with explained(self.location, "use"):
            self._client = new_client()

    def find(self, name: str) -> list[str]:
        with explained(self.location, "use"):
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix + name
            )
            keys = [entry["Key"].removeprefix(self._prefix) for page in pages for entry in page.get("Contents", [])]
        return [key for key in keys if key.partition("/")[0] == name and not key.endswith("/")]

    def read(self, name: str) -> bytes:
        with explained(self.location, "use"):
            return b"".join(read_object(self._client, self._bucket, self._prefix + name))

    def write(self, name: str, source: Path) -> None:
        with explained(self.location, "use"):
            self._client.upload_file(str(source), self._bucket, self._prefix + name)

    def copy(self, name: str, target: str) -> None:
        with explained(self.location, "use"):
            self._client.copy({"Bucket": self._bucket, "Key": self._prefix + name}, self._bucket, self._prefix + target)

    def remove(self, name: str) -> None:
        with explained(self.location, "use"):
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    def _card(self, folder: str, *absent: HTTPStatus) -> bytes:
        """Without a listing, which a public bucket may refuse. It then also answers 403 for what is not there."""
        with explained(self.location, "use"):
            try:
                return b"".join(read_object(self._client, self._bucket, self._prefix + folder + MODEL_CARD))
            except ClientError as error:
                if status_of(error) in absent and error.response["Error"]["Code"] != "NoSuchBucket":
                    return b""
                raise

    def download(self, target: Path, progress: Progress) -> Path:
        """What it takes to run the export: its cards and Keras files, or else the conversion that is named."""
        incoming = self._card(f"{INCOMING}/", HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN)
        prefix = self._prefix + (f"{INCOMING}/" if incoming else "")
        listed = listed_files(incoming or self._card("", HTTPStatus.NOT_FOUND))
        if not (names := [name for name in listed if Path(name).name in (MODEL_CARD, MODEL_FILE, REFERENCE_FILE)]):
            raise InputError(f"There is no export in {self.location}. Check the prefix, whose letter case matters.")
        if self._conversion:
            names = [name for name in listed if name.partition("/")[0] in (MODEL_CARD, self._conversion)]
            if names == [MODEL_CARD]:
                raise InputError(f"The export in {self.location} has no {self._conversion}. Export it with --format.")
        for done, name in enumerate(names):
            progress("Downloading the model", done, len(names))
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            with explained(self.location, "use"), (target / name).open("wb") as file:
                file.writelines(read_object(self._client, self._bucket, prefix + name))
        return target / self._conversion
