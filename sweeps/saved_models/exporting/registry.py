"""Models in MLflow's registry, in the store that the sweeps are tracked in."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sweeps.config.settings import Places
from sweeps.tracking.faults import fault
from sweeps.tracking.limits import RUN_NAME, fitted_tags
from sweeps.tracking.mlflow_model import save_mlflow_model
from sweeps.tracking.mlflow_private import model_name_and_version
from sweeps.tracking.store import KIND, Store
from trainer.errors import InputError

_NAME = re.compile(r"models:/([^/:@%?#\s][^/:@%?#]{0,255})/?")
_LOGGED = re.compile(r"models:/(m-[0-9a-f]{32})/?")


@contextmanager
def _explained(store: Store) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Databases, servers and artifact stores each fail with types of their own.
        raise store.unreachable(error) from error


class Registry:
    """Each export is a new version, so nothing is ever replaced."""

    def __init__(self, uri: str, places: Places) -> None:
        if not (named := _NAME.fullmatch(uri)):
            raise InputError(f"Write --to models:/NAME, with none of / : @ % ? # in the name. {uri} is not that.")
        self._name, self._store = named[1], Store(places)
        with _explained(self._store):
            self._client = self._store.connect()
            self._experiment = self._store.experiment(self._client)

    def deliver(self, staged: Path, files: Sequence[str], origin: str) -> str:
        """A version only points at files, so a run of its own holds them."""
        client, packed = self._client, staged.with_name("mlflow")
        save_mlflow_model(staged, packed)
        with _explained(self._store):
            tags = fitted_tags({KIND: "export", "exported_from": origin})
            named = tags | fitted_tags({RUN_NAME: f"export {self._name}"})
            run, status = client.create_run(self._experiment, tags=named).info, "FAILED"
            try:
                client.log_artifacts(run.run_id, str(packed), "model")
                _register(client, self._name)
                version = client.create_model_version(self._name, f"{run.artifact_uri}/model", run.run_id, tags)
                status = "FINISHED"
            finally:
                client.set_terminated(run.run_id, status)
        return f"models:/{self._name}/{version.version}"


def _register(client: Any, name: str) -> None:
    from mlflow.exceptions import MlflowException

    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def download(uri: str, places: Places, target: Path) -> Path:
    """A registered model that is named without a version or an alias is its latest version."""
    store = Store(places)
    store.require_existing()
    with _explained(store):
        client = store.connect()
    from mlflow.artifacts import download_artifacts

    try:
        source = f"{uri.rstrip('/')}/latest" if _NAME.fullmatch(uri) else uri
        if logged := _LOGGED.fullmatch(uri):
            source = client.get_logged_model(logged[1]).artifact_location
        elif uri.startswith("models:"):  # The download would ask the default registry, whichever it is given.
            source = client.get_model_version_download_uri(*model_name_and_version(client, source))
        return Path(download_artifacts(source, dst_path=str(target), tracking_uri=store.uri))
    except Exception as error:
        raise fault(f"{uri} in MLflow at {store.shown}", error, "Check the name, and tracking.uri.") from error
