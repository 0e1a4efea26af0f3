"""Runs the MLflow server on the project's tracking database."""

import os
import runpy
import sys

from stratagem.errors import InputError
from stratagem.services.addresses import LOOPBACK
from stratagem.services.airflow_home import USERNAME
from stratagem.storage.uris import to_url
from stratagem.tracking.authentication import LOGIN_VARIABLE
from stratagem.workspace import Workspace


def serve_mlflow(backend_uri: str, *options: str) -> None:
    """Run `mlflow server` with `options`. It requires Airflow's login, whose password is in `STRATAGEM_PASSWORD`."""
    if not (password := os.environ.get("STRATAGEM_PASSWORD")):
        raise InputError("MLflow's server requires a password. Set STRATAGEM_PASSWORD.")
    os.environ[LOGIN_VARIABLE] = f"{USERNAME}:{password}"
    # The URI may hold a password, which any user could read on a command line.
    os.environ["MLFLOW_BACKEND_STORE_URI"] = backend_uri
    # With its job runner and four workers, the server takes six times the memory.
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    sys.argv = ["mlflow", "server", "--app-name", "stratagem", "--workers", "1", *options]
    runpy.run_module("mlflow", run_name="__main__")


def serve_ui(directory: str, port: str) -> None:
    """Serve the UI for a project whose runs write directly to the database and the store."""
    workspace = Workspace(directory)
    workspace.tracker.initialize()
    artifact_options = [
        "--no-serve-artifacts",
        "--default-artifact-root",
        to_url(workspace.store.get_uri("mlflow")),
    ]
    # The server starts a subprocess that imports from the working directory.
    os.chdir(workspace.settings.home / "logs")
    serve_mlflow(workspace.settings.tracking_uri, "--host", LOOPBACK, "--port", port, *artifact_options)


if __name__ == "__main__":
    serve_ui(*sys.argv[1:])
