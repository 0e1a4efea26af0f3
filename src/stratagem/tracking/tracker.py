"""`Tracker`: a project's experiments and runs in MLflow, and access to its models."""

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag
from mlflow.entities import Run as MlflowRun
from mlflow.exceptions import MlflowException

from stratagem.catalog.catalog import Catalog
from stratagem.reporting.chart import Chart
from stratagem.spec.settings import Settings
from stratagem.storage.store import Store
from stratagem.tracking import experiments
from stratagem.tracking.artifacts import serialize_artifact, to_table_artifact
from stratagem.tracking.batch import log_batch
from stratagem.tracking.connection import Connection, suppress_deleted_run
from stratagem.tracking.tags import DATASET_CONTEXT_TAG, DESCRIPTION_TAG, LOGGED_ARTIFACTS_TAG
from stratagem.tracking.trials import TrialRunLogger, search_child_runs
from stratagem.tracking.upload import upload_run_file

if TYPE_CHECKING:
    from stratagem.tracking.logged_models import LoggedModels
    from stratagem.tracking.registry import ModelRegistry


class Tracker:
    """Logs to one project's MLflow. Methods take ids, names and plain values, and the `log_` ones are idempotent.

    Args:
        settings: The project's name and tracking URI.
        store: Holds the artifacts, unless a tracking server does.
        catalog: Provides locks for the operations that are not concurrency-safe in MLflow.
        project_directory: Used to recognize a project that was moved or copied.
    """

    def __init__(self, settings: Settings, store: Store, catalog: Catalog, project_directory: Path) -> None:
        self._connection = Connection(settings, store, catalog, project_directory)

    @cached_property
    def models(self) -> LoggedModels:
        """The model of each run. Imported on first use, since most steps need no model code."""
        from stratagem.tracking.logged_models import LoggedModels

        return LoggedModels(self._connection)

    @cached_property
    def registry(self) -> ModelRegistry:
        """The registered versions and their aliases."""
        from stratagem.tracking.registry import ModelRegistry

        return ModelRegistry(self._connection)

    def initialize(self) -> MlflowClient:
        """Create MLflow's tables if they are missing, and return a client. Call it before starting a server."""
        return self._connection.initialize()

    def get_client(self) -> MlflowClient:
        """Return a client. MLflow's tables must exist, as they do once a run has started."""
        return self._connection.get_client()

    def get_qualified_name(self, experiment_name: str) -> str:
        """Return the name of both the MLflow experiment and the registered model."""
        return self._connection.get_qualified_name(experiment_name)

    def suppress_deleted_run(self) -> AbstractContextManager[None]:
        """Return a context that ignores a failed write to a run that a user has deleted in MLflow."""
        return suppress_deleted_run()

    def open_experiment(self, experiment_name: str) -> str:
        """Return the id of the MLflow experiment, and create it if it is missing or deleted.

        Raises:
            InputError: The server refused the login, or the experiment belongs to another copy of the project.
        """
        return experiments.open_experiment(self._connection, experiment_name)

    def allocate_run_number(self, experiment_id: str, initial_count: int) -> int:
        """Return the experiment's next run number. `initial_count` applies if MLflow has no counter for it yet."""
        return experiments.allocate_run_number(self._connection, experiment_id, initial_count)

    def create_run(self, experiment_id: str, run_name: str, tags: Mapping[str, str]) -> str:
        """Create a run and return its id."""
        return str(
            self.get_client().create_run(experiment_id, tags=dict(tags), run_name=run_name).info.run_id
        )

    def resume_run(self, run_id: str) -> None:
        self.get_client().update_run(run_id, "RUNNING")

    def terminate_run(self, run_id: str, status: Literal["FINISHED", "FAILED", "KILLED"]) -> None:
        self.get_client().set_terminated(run_id, status)

    def get_experiment_id(self, run_id: str) -> str:
        return str(self.get_client().get_run(run_id).info.experiment_id)

    def search_child_runs(self, experiment_id: str, run_id: str, *conditions: str) -> list[MlflowRun]:
        """Return the children of `run_id` that match all `conditions`, which are in MLflow's filter syntax."""
        return search_child_runs(self.get_client(), experiment_id, run_id, *conditions)

    def create_trial_logger(
        self, experiment_id: str, run_id: str, study_name: str, metric: str
    ) -> TrialRunLogger:
        """Return a logger that records the trials of `study_name`, scored by `metric`, as children of `run_id`."""
        return TrialRunLogger(self._connection, experiment_id, run_id, study_name, metric)

    def get_tags(self, run_id: str) -> dict[str, str]:
        return dict(self.get_client().get_run(run_id).data.tags)

    def set_tags(self, run_id: str, tags: Mapping[str, Any]) -> None:
        """Set `tags`. A value that is not a string is stored as JSON, and a long one is truncated."""
        log_batch(self.get_client(), run_id, tags=tags)

    def delete_tag(self, run_id: str, key: str) -> None:
        self.get_client().delete_tag(run_id, key)

    def set_description(self, run_id: str, markdown: str) -> None:
        self.get_client().set_tag(run_id, DESCRIPTION_TAG, markdown)

    def log_params(self, run_id: str, params: Mapping[str, Any]) -> None:
        log_batch(self.get_client(), run_id, params=params)

    def log_metrics(self, run_id: str, metrics: Mapping[str, float | None]) -> None:
        """Log `metrics`, except those that are None or not finite."""
        log_batch(self.get_client(), run_id, metrics=metrics)

    def log_file(self, run_id: str, path: str, content: Any) -> None:
        """Log `content` as the artifact `path`: text or bytes unchanged, other values as YAML or JSON by suffix."""
        upload_run_file(self._connection, run_id, path, serialize_artifact(path, content))

    def download_file(self, run_id: str, path: str, output_directory: str) -> Path | None:
        """Download the artifact `path` into `output_directory`. Return its local path, or None if that fails."""
        with suppress(MlflowException, OSError):
            return Path(self.get_client().download_artifacts(run_id, path, output_directory))
        return None

    def log_table(self, run_id: str, path: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """Log `rows` as the JSON artifact `path`, which the UI displays as a table."""
        # `MlflowClient.log_table` appends, so a retry would duplicate the rows.
        self.log_file(run_id, path, to_table_artifact(rows))
        tables = json.loads(self.get_tags(run_id).get(LOGGED_ARTIFACTS_TAG, "[]"))
        if (entry := {"path": path, "type": "table"}) not in tables:
            self.set_tags(run_id, {LOGGED_ARTIFACTS_TAG: [*tables, entry]})

    def log_charts(self, run_id: str, artifact_directory: str, charts: Mapping[str, Chart]) -> None:
        for name, chart in charts.items():
            self.log_file(run_id, f"{artifact_directory}/{name}.png", chart.png)

    def log_inputs(self, run_id: str, training_dataset: Dataset, source_datasets: Sequence[Dataset]) -> None:
        """Record the run's inputs, which the functions in `lineage` build."""
        contexts = [(training_dataset, "training"), *((dataset, "source") for dataset in source_datasets)]
        inputs = [
            DatasetInput(dataset, [InputTag(DATASET_CONTEXT_TAG, context)]) for dataset, context in contexts
        ]
        client = self.get_client()
        # MLflow fails if another run inserts the same data set concurrently.
        with self._connection.catalog.acquire_mutex("mlflow data sets"):
            client.log_inputs(run_id, inputs)
