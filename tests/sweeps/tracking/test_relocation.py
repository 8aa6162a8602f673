"""A results folder that is moved or copied. tests/release has the same with real training."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

from sweeps.config.settings import Places
from sweeps.run.reproduce import _load
from sweeps.saved_models.exporting.registry import Registry, download
from sweeps.tracking.database import sqlite_uri
from sweeps.tracking.relocation import moved_along, relocate
from sweeps.tracking.store import Store
from tests.stack.checks import assert_mlflow_agrees
from tests.tiny import TINY
from trainer.errors import InputError

pytestmark = pytest.mark.slow

NEW = "é 50%_new's"
SMALL, LARGER = "input.resolution=32,48", "input.resolution=32,48,64"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def places(folder):
    return Places(output={"dir": str(folder)})


def database(folder):
    return Path(folder, "mlflow.db").absolute()


def locations(folder):
    with closing(sqlite3.connect(database(folder))) as tables:
        queries = "artifact_location FROM experiments WHERE experiment_id > 0", "artifact_uri FROM runs"
        return [uri for query in queries for (uri,) in tables.execute(f"SELECT {query}")]


def names_only_itself(folder):
    return all(uri.startswith(Path(folder).absolute().as_uri() + "/") for uri in locations(folder))


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_it_is_extended_read_and_cleaned_and_the_old_place_is_not_touched(sweep, command, carry):
    first = sweep(SMALL).json
    shutil.copytree("runs/sweeps/sweep/model", "staged")
    Registry("models:/kept", places("runs")).deliver(Path("staged"), [], "a test")
    carry("runs", NEW)
    before = contents("runs")

    second = sweep(LARGER, f"output.dir={NEW}").json
    assert second["run_id"] == first["run_id"]
    assert_mlflow_agrees(second, sqlite_uri(database(NEW)))
    assert list(Path(NEW, "artifacts", second["best"]["run_id"]).rglob("MLmodel"))
    assert command("clean", "sweep", f"output.dir={NEW}", "--json").json["sweeps"][0]["runs"] == 4
    assert contents("runs") == before
    assert Path("runs").exists() == (carry is shutil.copytree)

    shutil.rmtree("runs", ignore_errors=True)
    assert (download("models:/kept", places(NEW), Path("fetched")) / "MLmodel").exists()


def test_list_repairs_it_for_other_programs_with_what_they_logged_and_wrote_to_the_old_place(sweep, command):
    best = sweep(SMALL, "tracking.artifacts=runs/own/files").json["best"]
    client = MlflowClient(sqlite_uri(database("runs")))
    logged = client.create_logged_model(client.get_run(best["run_id"]).info.experiment_id)
    client.create_registered_model("theirs")
    client.create_model_version("theirs", str(Path("runs/own/files", best["run_id"], "artifacts/model").absolute()))
    shutil.move("runs", NEW)
    client = MlflowClient(uri := sqlite_uri(database(NEW)))
    client.log_text(best["run_id"], "late", "stray.txt")
    _artifact_repos_cache.clear()
    assert Path("runs").exists()

    assert command("list", f"output.dir={NEW}").status == 0
    shutil.rmtree("runs")
    assert Path(client.download_artifacts(best["run_id"], "stray.txt")).read_text() == "late"
    assert Path(download_artifacts(best["model_uri"], tracking_uri=uri), "MLmodel").exists()
    assert Path(download_artifacts(client.get_model_version_download_uri("theirs", "1")), "MLmodel").exists()
    assert client.get_logged_model(logged.model_id).artifact_location.startswith(Path(NEW).absolute().as_uri())


def test_files_kept_outside_stay_there_even_while_their_disk_is_away(sweep):
    sweep("tracking.artifacts=disk/artifacts")
    before = locations("runs")
    shutil.move("runs", NEW)
    for _ in ("mounted", "away"):
        assert relocate(database(NEW)) and locations(NEW) == before
        shutil.rmtree("disk", ignore_errors=True)


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_store_without_runs_follows_too(tmp_path, carry):
    (tmp_path / "runs/artifacts").mkdir(parents=True)
    store = Store(Places(output={"dir": str(tmp_path / "runs")}, cache={"dir": str(tmp_path.parent / "cache")}))
    store.experiment(store.connect())
    carry(tmp_path / "runs", tmp_path / NEW)
    assert relocate(database(tmp_path / NEW)) and names_only_itself(tmp_path / NEW)


def test_a_kill_in_mid_repair_changes_nothing_and_the_next_command_repairs(sweep):
    result = sweep().json
    before = locations("runs")
    shutil.move("runs", NEW)
    program = (  # The hash is taken after the paths are changed, and before the commit.
        "import os, pathlib, sys; from sweeps.tracking import relocation;"
        "relocation.digest = lambda _: os.kill(os.getpid(), 9); relocation.relocate(pathlib.Path(sys.argv[1]))"
    )
    assert subprocess.run([sys.executable, "-c", program, database(NEW)]).returncode == -signal.SIGKILL
    assert locations(NEW) == before
    assert _load(Store(places(NEW)), None)[0] == result["best"]["run_id"]
    assert names_only_itself(NEW) and not Path("runs").exists()


def test_a_store_that_cannot_be_written_to_is_read_through_a_copy_that_takes_no_writes(sweep, monkeypatch):
    best = sweep().json["best"]
    shutil.move("runs", NEW)
    before = contents(NEW)
    monkeypatch.setattr("sweeps.tracking.store.relocate", lambda path: False)
    store = Store(places(NEW))
    assert _load(store, None)[0] == best["run_id"]
    with pytest.raises(Exception, match="readonly"):
        store.connect().set_tag(best["run_id"], "would be", "lost")
    with pytest.raises(InputError, match="read-only"):
        Registry("models:/new", places(NEW))
    assert contents(NEW) == before


def test_a_copy_does_not_delete_files_that_a_link_shares_with_its_original(sweep, command):
    Path("disk").mkdir()
    Path("runs").mkdir()
    Path("runs/artifacts").symlink_to(Path("disk").absolute())
    sweep(SMALL)
    shutil.copytree("runs", NEW, symlinks=True)
    before = contents("disk")
    assert command("clean", "sweep", f"output.dir={NEW}").status == 0
    assert contents("disk") == before
    assert command("clean", "sweep").status == 0
    assert not list(Path("disk").rglob("MLmodel"))


def test_with_a_database_elsewhere_a_copy_is_told_to_take_another_experiment(sweep):
    team = f"tracking.uri={(uri := sqlite_uri(Path('team/all.db')))}"
    Path("team").mkdir()
    sweep(SMALL, team)
    shutil.copytree("runs", NEW)
    before = contents("runs")
    assert (
        "Set tracking.experiment to a new name" in sweep(LARGER, team, f"output.dir={NEW}", "tracking.patience=1").err
    )
    best = sweep(LARGER, team, f"output.dir={NEW}", "tracking.experiment=copy").json["best"]
    assert MlflowClient(uri).get_run(best["run_id"]).info.artifact_uri.startswith(Path(NEW).absolute().as_uri())
    assert contents("runs") == before


def test_the_report_needs_no_backbone_file(sweep, command):
    shutil.copy(TINY.rpartition(":")[0], "net.py")
    result = sweep(SMALL, "backbone.factory=net.py:tiny").json
    Path("net.py").unlink()
    shutil.move("runs", NEW)
    assert command("report", f"output.dir={NEW}", "--json").json["run_id"] == result["run_id"]


def test_data_and_code_that_moved_with_the_results_are_found(sweep, tmp_path):
    sweep("output.dir=old/runs")
    Path("old/photos").mkdir()
    Path("old/net.py").touch()

    def settings(folder):
        paths = {"path": f"{tmp_path}/{folder}/photos", "stayed": str(tmp_path), "gone": "/no/such/file"}
        return {"data": paths, "backbone": {"factory": f"{tmp_path}/{folder}/net.py:build"}, "seed": 1}

    shutil.move("old", "second")
    assert moved_along(settings("old"), "second/runs") == settings("second")
    relocate(database("second/runs"))
    shutil.move("second", "third")
    relocate(database("third/runs"))
    assert moved_along(settings("old"), "third/runs") == moved_along(settings("second"), "third/runs")
    assert moved_along(settings("old"), "third/runs") == settings("third")
