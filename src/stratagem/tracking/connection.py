"""The connection to a project's MLflow: directly to its database, or to a tracking server."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from stratagem.catalog import database
from stratagem.catalog.catalog import Catalog
from stratagem.errors import InputError
from stratagem.spec.settings import Settings
from stratagem.storage.store import Store
from stratagem.tracking.relocation import ArtifactRelocator

_original_environment: dict[str, str] = {}
"""The values that the login variables had before `set_login_environment` replaced them."""


class Connection:
    """Creates MLflow clients for one project. The catalog provides the locks that MLflow lacks."""

    def __init__(self, settings: Settings, store: Store, catalog: Catalog, project_directory: Path) -> None:
        self.settings, self.store, self.catalog = settings, store, catalog
        self._relocator = ArtifactRelocator(settings, store, catalog, project_directory)
        self._is_relocated = False
        self._artifact_uris: dict[str, str] = {}

    @property
    def is_server(self) -> bool:
        """Whether the tracking URI names a server, which chooses where artifacts are stored."""
        return self.settings.tracking_uri.startswith(("http", "databricks"))

    def get_client(self) -> MlflowClient:
        """Return a client with this project's login. Until MLflow's tables exist, call `initialize` instead."""
        set_login_environment(self.settings)
        uri = self.settings.tracking_uri
        client = MlflowClient(uri, registry_uri=uri)
        if not self._is_relocated:
            self._relocator.relocate_artifacts()
            self._is_relocated = True
        return client

    def initialize(self) -> MlflowClient:
        """Create MLflow's tables if they are missing, and return a client."""
        # MLflow's schema creation is not concurrency-safe.
        with self.catalog.acquire_mutex("mlflow schema"):
            if self.settings.mlflow is None:
                database.connect_database(self.settings, "mlflow").dispose()
            return self.get_client()

    def get_artifact_uri(self, run_id: str) -> str:
        """Return the root of the run's artifacts. It is cached, since reading a run also loads all its metrics."""
        if run_id not in self._artifact_uris:
            self._artifact_uris[run_id] = str(self.get_client().get_run(run_id).info.artifact_uri)
        return self._artifact_uris[run_id]

    def get_qualified_name(self, experiment_name: str) -> str:
        """Return the name of both the MLflow experiment and the registered model."""
        return f"{self.settings.project}_{experiment_name}"

    @contextmanager
    def translate_login_errors(self) -> Iterator[None]:
        """Raise `InputError` for HTTP 401 and 403. Use it around a command's first request."""
        try:
            yield
        except MlflowException as error:
            if error.get_http_status_code() not in (401, 403):
                raise
            raise InputError(
                f"MLflow at {self.settings.redacted_tracking_uri} refused the login. "
                "Check `mlflow`, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
            ) from None


@contextmanager
def suppress_deleted_run() -> Iterator[None]:
    """Ignore the error that MLflow raises for a write to a run that a user has deleted."""
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST" and "'active'" not in error.message:
            raise


def set_login_environment(settings: Settings) -> None:
    """Export this project's MLflow login, or remove another project's. MLflow reads it only from the environment."""
    credentials = settings.mlflow_credentials
    for name in credentials:
        _original_environment.setdefault(name, os.environ.get(name, ""))
    os.environ.update(credentials or _original_environment)
    if not credentials:
        _original_environment.clear()
