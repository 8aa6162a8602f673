"""The winner as one of MLflow's logged models. Any step may be repeated, and goes on from where the last try ended."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweeps.tracking.limits import LONGEST_PARAMETER, fitted, fitted_tags
from sweeps.tracking.mlflow_model import save_mlflow_model
from sweeps.tracking.relocation import local_folder
from sweeps.tracking.sync.run import Run, milliseconds

_NOT_IN_A_NAME = re.compile(r"""[/:.%"']""")
_SCORES = ("val_", "test_", "flops", "parameters", "latency", "size")


def _found_or_made(
    client: Any, experiment: str, run: Run, name: str, params: Mapping[str, Any], tags: Mapping[str, str]
) -> Any:
    """None if the server has no logged models, as before MLflow 3."""
    from mlflow.exceptions import MlflowException

    try:
        found = client.search_logged_models([experiment], f"source_run_id = '{run.id}'")
    except MlflowException as error:
        if error.get_http_status_code() in (404, 501):
            return None
        raise
    name, texts = _NOT_IN_A_NAME.sub("_", name), {key: fitted(own, LONGEST_PARAMETER) for key, own in params.items()}
    ours = [model for model in found if model.name == name]
    for spare in ours[1:]:  # Made by a request that arrived after it had been given up.
        client.delete_logged_model(spare.model_id)
    return ours[0] if ours else client.create_logged_model(experiment, name, run.id, fitted_tags(tags), texts)


def _is_linked(run: Run, location: str) -> bool:
    """On a disk with hard links, the second copy takes no room."""
    if not ((source := local_folder(run.location)) and (target := local_folder(location))):
        return False
    shutil.rmtree(target, ignore_errors=True)
    try:
        shutil.copytree(source / "model", target, copy_function=os.link)
    except OSError:
        shutil.rmtree(target, ignore_errors=True)
        return False
    return True


def log_model(
    client: Any, experiment: str, run: Run, files: Path, name: str, params: Mapping[str, Any], tags: Mapping[str, str]
) -> str | None:
    """Returns its id. The run has the files too: without them, MLflow would seek `runs:/RUN_ID/model` in the
    process's default store, whichever a client is given."""
    from mlflow.entities import LoggedModelOutput, Metric

    model = _found_or_made(client, experiment, run, name, params, tags)
    with tempfile.TemporaryDirectory() as scratch:
        save_mlflow_model(files, packed := Path(scratch, "model"), model)
        run.upload(Path(scratch))
        if model is None:
            return None
        if not _is_linked(run, model.artifact_location):
            run.upload(packed, to=model.artifact_location)
    outputs = client.get_run(run.id).outputs
    if not (outputs and any(output.model_id == model.model_id for output in outputs.model_outputs)):
        client.log_outputs(run.id, [LoggedModelOutput(model.model_id, 0)])
    # These are the run's own points, so it gains none.
    scores = [point for name, point in run.latest.items() if name.startswith(_SCORES)]
    metrics = [Metric(p.name, p.value, milliseconds(p.time), p.step, model_id=model.model_id) for p in scores]
    client.log_batch(run.id, metrics, synchronous=True)
    client.finalize_logged_model(model.model_id, "READY")
    return model.model_id
