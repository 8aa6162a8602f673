"""An export that replaces another, cut short at each of its steps."""

import errno
import itertools
import json
import os
import tempfile
from pathlib import Path

import pytest
from botocore.exceptions import EndpointConnectionError

from sweeps.saved_models.exporting.bucket import Bucket
from sweeps.saved_models.exporting.destinations import Folder, Shelf
from sweeps.saved_models.unwrapping import INCOMING
from tests.trainer.data.making import write
from tests.trainer.data.public_bucket import public  # noqa: F401
from tests.trainer.data.test_sources import bucket  # noqa: F401
from trainer.errors import InputError, as_refusal
from trainer.progress import silent


def export_of(version, *others):
    files = {name: f"{version} {name}".encode() for name in ("model.keras", *others)}
    return files | {"model.json": json.dumps({"is": version, "export": {"files": [*files, "model.json"]}}).encode()}


OLD, NEW = export_of("old", "model.onnx"), export_of("new", "saved_model/variables/data")


def deliver(storage, export):
    with tempfile.TemporaryDirectory() as staged:
        names = sorted({name.partition("/")[0] for name in export})
        Shelf(storage, names, overwrite=True).deliver(write(Path(staged), export), sorted(export), "")


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def whole_export(files):
    """The one that counts. Whatever else lies at the top is a part of one model."""
    top = {name: data for name, data in files.items() if not name.startswith(INCOMING)}
    assert top.items() <= OLD.items() or top.items() <= NEW.items()
    incoming = {name.partition("/")[2]: data for name, data in files.items() if name not in top}
    return incoming if "model.json" in incoming else top


def test_a_full_disk_at_any_step_keeps_the_earlier_export_and_says_so(tmp_path, monkeypatch):
    deliver(Folder(tmp_path), OLD)
    for step in range(len(NEW)):

        def fsync(_, calls=itertools.count(), step=step):  # noqa: B008
            if next(calls) >= step:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", fsync)
        with pytest.raises(InputError) as raised:
            deliver(Folder(tmp_path), NEW)
        assert files_in(tmp_path) == OLD
        assert sorted(path.name for path in tmp_path.iterdir()) == sorted(OLD)
        assert str(as_refusal(raised.value)).startswith(f"The disk of {tmp_path} is full")
        assert "The earlier export is kept" in str(as_refusal(raised.value))


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_kill_at_any_step_leaves_a_whole_export_and_the_same_command_finishes(tmp_path, monkeypatch, has_hard_links):
    def unsupported(*_):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    if not has_hard_links:
        monkeypatch.setattr(os, "link", unsupported)
    moments = []

    def watched(change):
        return lambda *words, **options: moments.append(files_in(tmp_path / "to")) or change(*words, **options)

    deliver(Folder(tmp_path / "to"), OLD)
    with monkeypatch.context() as patch:
        for name in ("replace", "unlink", "rmdir"):
            patch.setattr(os, name, watched(getattr(os, name)))
        deliver(Folder(tmp_path / "to"), NEW)
    found = []
    for number, files in enumerate(moments):
        whole = whole_export({name: data for name, data in files.items() if not name.endswith(".partial")})
        found.append([OLD, NEW].index(whole))
        deliver(Folder(left := write(tmp_path / str(number), files)), NEW)
        assert files_in(left) == NEW
    assert found == sorted(found)
    assert set(found) == {0, 1}


@pytest.mark.slow
def test_a_connection_that_breaks_at_any_step_leaves_a_whole_export_in_s3(bucket, tmp_path):  # noqa: F811
    def stored(prefix):
        keys = [entry["Key"] for entry in bucket.list_objects_v2(Bucket="data", Prefix=prefix)["Contents"]]
        return {key.removeprefix(prefix): bucket.get_object(Bucket="data", Key=key)["Body"].read() for key in keys}

    sound, found = Bucket("s3://data/cut"), set()
    for step in itertools.count():

        def cut(request, changes=[], step=step, **_):  # noqa: B006
            if len(changes) > step or (request.method in ("PUT", "DELETE") and len(changes) == step):
                changes.append(request)
                raise EndpointConnectionError(endpoint_url=request.url)
            changes += [request] * (request.method in ("PUT", "DELETE"))

        deliver(sound, OLD)
        assert stored("cut/") == OLD
        breaking = Bucket("s3://data/cut")
        breaking._client.meta.events.register_first("before-sign", cut)
        breaking._client.meta.events.register_first("needs-retry.s3", lambda **_: False)
        try:
            deliver(breaking, NEW)
            break
        except InputError as error:
            expected = OLD if "The earlier export is kept" in str(error) else NEW
        assert whole_export(stored("cut/")) == expected
        assert files_in(sound.download(tmp_path / str(step), silent)).items() <= expected.items()
        found.add(expected["model.keras"])
    assert stored("cut/") == NEW
    assert len(found) == 2


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_model_is_read_from_a_public_bucket_over_a_bad_connection(public, tmp_path, is_listed):  # noqa: F811
    export = export_of("large") | {"model.keras": bytes(range(251)) * 2000}
    public.objects = {f"model/{name}": data for name, data in export.items()}
    public.is_listed, public.limit = is_listed, lambda: 100_000
    assert files_in(Bucket("s3://public/model").download(tmp_path, silent)) == export
    assert max(public.starts) > 400_000
