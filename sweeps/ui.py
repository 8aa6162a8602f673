"""MLflow's web interface, on the store that the sweeps wrote to."""

import os
import socket
import sys
from typing import Any, NoReturn

from sweeps.store import Store, configure_mlflow
from trainer.errors import InputError

HOST = "127.0.0.1"
USUAL_PORT = 5000


def _free_port(asked: int | None) -> int:
    for port in [asked] if asked is not None else [USUAL_PORT, 0]:
        try:
            with socket.create_server((HOST, port)) as probe:
                return probe.getsockname()[1]
        except (OSError, OverflowError):
            continue
    raise InputError(f"Port {asked} is not free. Choose another with --port.")


def address(store: Store, port: int | None) -> dict[str, Any]:
    """Where the runs can be seen, and the port on which to serve them if no server does."""
    if store.is_server:
        return {"url": store.shown, "port": None}
    store.require_existing()
    port = _free_port(port)
    experiment = store.experiment(store.connect())
    # Without the query, MLflow opens with the menu for language models.
    return {"url": f"http://{HOST}:{port}/#/experiments/{experiment}/runs?workflowType=machine_learning", "port": port}


def serve(store: Store, port: int) -> NoReturn:
    """Becomes the server, so that signals and the exit status are its own."""
    configure_mlflow()
    # In the environment, since other users can read a command line and the URI may hold a password.
    os.environ["MLFLOW_BACKEND_STORE_URI"] = store.uri
    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    sys.stdout.flush()
    os.dup2(2, 1)
    options = ["--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    options += ["--uvicorn-opts", "--log-level warning"]
    os.execv(sys.executable, [sys.executable, "-m", "mlflow", "server", *options])
