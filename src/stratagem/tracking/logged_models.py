"""Logs each run's model to MLflow, and loads it again."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow.artifacts
import mlflow.pyfunc
import numpy as np
from mlflow.entities import LoggedModel, LoggedModelOutput, LoggedModelStatus
from mlflow.models import Model as Manifest

from stratagem.errors import InputError
from stratagem.models.bundle import ModelBundle
from stratagem.models.runtime import Model
from stratagem.tracking import pyfunc
from stratagem.tracking.batch import log_batch
from stratagem.tracking.connection import Connection
from stratagem.tracking.upload import upload_model_files

_PROVENANCE_KEY = "stratagem"
"""The key in the manifest's `metadata`."""


class LoggedModels:
    """The logged models of a project. A run has at most one."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def log_model(
        self,
        experiment_id: str,
        run_id: str,
        model: Model,
        provenance: Mapping[str, Any],
        params: Mapping[str, Any],
    ) -> None:
        """Log the run's model, and verify that it loads. A retry completes an interrupted attempt.

        Args:
            experiment_id: The id of the run's MLflow experiment.
            run_id: The id of the run.
            model: The fitted model.
            provenance: JSON values to store in the manifest, which `load_provenance` returns.
            params: The hyperparameters. They are also logged on the run, with the prefix `best.`.
        """
        client = self._connection.get_client()
        logged_model = self._find_model(experiment_id, run_id) or client.create_logged_model(
            experiment_id, "model", run_id, params={name: str(value) for name, value in params.items()}
        )
        if logged_model.status != LoggedModelStatus.READY:
            manifest = Manifest(
                artifact_path=logged_model.artifact_location,
                run_id=run_id,
                model_id=logged_model.model_id,
                metadata={_PROVENANCE_KEY: dict(provenance)},
            )
            with TemporaryDirectory() as temporary_directory:
                model_directory = Path(temporary_directory, "model")
                pyfunc.save_pyfunc_model(model, model_directory, manifest)
                upload_model_files(self._connection, logged_model, model_directory)
            self._verify_predictions(logged_model.artifact_location, model)
            client.finalize_logged_model(logged_model.model_id, LoggedModelStatus.READY)
        if not ((outputs := client.get_run(run_id).outputs) and outputs.model_outputs):
            client.log_outputs(run_id, [LoggedModelOutput(logged_model.model_id, step=0)])
        log_batch(client, run_id, params={f"best.{name}": value for name, value in params.items()})

    def get_model(self, experiment_id: str, run_id: str) -> LoggedModel:
        """Return the model that the run `run_id` logged.

        Unlike a `models:/` URI, its `artifact_location` loads with no tracking URI, unless a server holds the files.

        Raises:
            InputError: The run has no model.
        """
        if (logged_model := self._find_model(experiment_id, run_id)) is None:
            raise InputError(f"Run {run_id} has no model in MLflow. Run its `train` step again.")
        return logged_model

    def log_metrics(
        self,
        logged_model: LoggedModel,
        metrics: Mapping[str, float | None],
        dataset_name: str,
        dataset_digest: str,
    ) -> None:
        """Log `metrics` on `logged_model` and on its run, and link them to the data set that it came from."""
        log_batch(
            self._connection.get_client(),
            str(logged_model.source_run_id),
            metrics=metrics,
            model_id=logged_model.model_id,
            dataset_name=dataset_name,
            dataset_digest=dataset_digest,
        )

    def load_model(self, model_uri: str) -> ModelBundle:
        """Return the model that Stratagem logged at `model_uri`, with its own copy of the runtime code.

        Raises:
            ModelLoadError: This process cannot load it.
        """
        with TemporaryDirectory() as temporary_directory:
            directory = self._download_artifacts(model_uri, temporary_directory)
            return pyfunc.read_model_bundle(Path(directory), Manifest.load(directory))

    def load_provenance(self, model_uri: str) -> dict[str, Any] | None:
        """Return the provenance in the manifest at `model_uri`, or None if Stratagem did not log the model."""
        with TemporaryDirectory() as temporary_directory:
            manifest_path = self._download_artifacts(f"{model_uri.rstrip('/')}/MLmodel", temporary_directory)
            manifest = Manifest.load(manifest_path)
        return (manifest.metadata or {}).get(_PROVENANCE_KEY) or None

    def _verify_predictions(self, model_uri: str, model: Model) -> None:
        """Load the logged model and compare it with `model`. MLflow itself accepts one that cannot be loaded."""
        example = pyfunc.build_input_example(model)
        # The directory must persist, since later models with the same code import their modules from it.
        loaded_model = mlflow.pyfunc.load_model(self._download_artifacts(model_uri))
        np.testing.assert_allclose(loaded_model.predict(example), model.predict(example), equal_nan=False)

    def _find_model(self, experiment_id: str, run_id: str) -> LoggedModel | None:
        client = self._connection.get_client()
        return next(iter(client.search_logged_models([experiment_id], f"source_run_id = '{run_id}'")), None)

    def _download_artifacts(self, uri: str, output_directory: str | None = None) -> str:
        tracking_uri = self._connection.get_client().tracking_uri
        return str(
            mlflow.artifacts.download_artifacts(
                uri, dst_path=output_directory, tracking_uri=tracking_uri, registry_uri=tracking_uri
            )
        )
