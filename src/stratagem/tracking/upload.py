"""Uploads artifacts to the location that this project's MLflow database records.

`MlflowClient.log_artifact` caches each location by run id, for the whole process and across tracking URIs. A copy of
a project has the original's run ids, so after a process has logged to a run of one, the client writes the other's
files into the same store. The cache has no public switch, and the client cannot upload to a URI.

This module therefore uses `ArtifactRepository`, the interface that MLflow keeps stable for plugins. Its factory is
not in MLflow's API reference, so it is imported only here. `tests/tracking/test_mlflow_internals.py` fails once the
client is no longer affected.
"""

import io
import posixpath
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities import LoggedModel
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from stratagem.tracking.connection import Connection


def upload_run_file(connection: Connection, run_id: str, path: str, content: bytes) -> None:
    """Write `content` to the artifact `path` of the run `run_id`."""
    if connection.is_server:
        connection.get_client().log_stream(run_id, io.BytesIO(content), path)
        return
    artifact_directory, name = posixpath.split(path)
    repository = get_artifact_repository(
        connection.get_artifact_uri(run_id), connection.settings.tracking_uri
    )
    with TemporaryDirectory() as temporary_directory:
        local_path = Path(temporary_directory, name)
        local_path.write_bytes(content)
        repository.log_artifact(str(local_path), artifact_directory or None)


def upload_model_files(connection: Connection, logged_model: LoggedModel, directory: Path) -> None:
    """Add the files under `directory` to the artifacts of `logged_model`."""
    if connection.is_server:
        connection.get_client().log_model_artifacts(logged_model.model_id, str(directory))
    else:
        repository = get_artifact_repository(logged_model.artifact_location, connection.settings.tracking_uri)
        repository.log_artifacts(str(directory))
