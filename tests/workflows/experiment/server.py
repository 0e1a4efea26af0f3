"""Runs a real MLflow server on the loopback interface."""

import os
import subprocess
import sys
from contextlib import contextmanager

from stratagem.services.addresses import find_free_port
from tests.servers import ServerProcess


@contextmanager
def run_mlflow_server(directory, backend_uri, *options):
    """Run `mlflow server` with `options` in `directory`, and yield its URL."""
    port = find_free_port()
    command = f"-m mlflow server --workers 1 --host 127.0.0.1 --port {port}".split()
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    discarded_output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = [sys.executable, *command, "--backend-store-uri", backend_uri, *options]
    with ServerProcess(port, command, cwd=directory, env=environment, **discarded_output):
        yield f"http://127.0.0.1:{port}"
