"""Long names in the real Postgres, which refuses what SQLite takes."""

import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient
from sqlalchemy import URL

from sweeps.config.settings import Places
from sweeps.saved_models.exporting.registry import Registry
from tests.stack.checks import assert_mlflow_agrees
from tests.stack.native import running

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def uri():
    with running("postgres") as stack:
        password, port = stack.variables["STACK_PASSWORD"], stack.ports["postgres"]
        yield URL.create("postgresql+psycopg2", "mlflow", password, "127.0.0.1", port, "mlflow").render_as_string(False)


def test_long_names_and_values_are_cut_to_their_columns(uri, sweep, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setattr("sweeps.store.records.Trial.label", "猫" * 300)
    monkeypatch.setattr("sweeps.tracking.sync.mlflow_sync.software", lambda: {"odd": "\0\udcff" + "x" * 9000})
    result = sweep(
        "seed=1,2", f"sweep.name={'n' * 200}", f"tracking.experiment={'e' * 256}", "tracking.patience=120"
    ).json
    assert_mlflow_agrees(result, uri)
    assert MlflowClient(uri).get_run(result["trials"][1]["run_id"]).info.run_name == f"1: {'猫' * 244}..."

    staged, name = shutil.copytree(Path(result["best"]["model"]).parent, "staged"), f"models:/{'m' * 256}"
    assert Registry(name, Places()).deliver(Path(staged), [], "\0" + "o" * 9000) == f"{name}/1"


def test_what_cannot_be_cut_is_refused_before_training(uri, sweep, worker, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    longest = "f" * (157 - len(tmp_path.as_uri()) - 1)
    assert "characters of tracking.experiment" in sweep(f"tracking.experiment={'e' * 257}").err
    assert "a shorter one" in sweep("tracking.experiment=deep", f"tracking.artifacts={longest}f").err
    assert worker.trained == []
    assert_mlflow_agrees(sweep("tracking.experiment=deep", f"tracking.artifacts={longest}").json, uri)
