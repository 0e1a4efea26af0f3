"""Creates MLflow experiments, each with a saved view that lists its runs without their trials."""

import json
import time
from pathlib import Path
from typing import get_args

from mlflow.entities import LifecycleStage

from stratagem.errors import InputError
from stratagem.spec.tune import MetricName
from stratagem.storage.uris import is_local, strip_file_scheme, to_url
from stratagem.tracking.connection import Connection
from stratagem.tracking.links import SAVED_VIEW_KEY
from stratagem.tracking.tags import DESCRIPTION_TAG, EXPERIMENT_KIND_TAG

VIEW_TAG = f"mlflow.sharedViewState.{SAVED_VIEW_KEY}"
VIEW_STATE = {
    # The list loads 100 runs at a time, including trials. Only a parent run has a fingerprint.
    "searchFilter": "tags.fingerprint != ''",
    # The UI shows only the columns that some run has, so one list serves every task.
    "selectedColumns": ["tags.`gate`", *(f"metrics.`{name}`" for name in get_args(MetricName))],
}

_EXPERIMENTS_LOCK = "mlflow experiments"
_RUN_COUNT_TAG = "stratagem.runs"


def open_experiment(connection: Connection, experiment_name: str) -> str:
    """Return the id of the MLflow experiment for `experiment_name`, and create it if it is missing or deleted."""
    client, qualified_name = connection.initialize(), connection.get_qualified_name(experiment_name)
    with connection.translate_login_errors(), connection.catalog.acquire_mutex(_EXPERIMENTS_LOCK):
        experiment = client.get_experiment_by_name(qualified_name)
        if experiment and experiment.lifecycle_stage == LifecycleStage.DELETED:
            # A deleted experiment keeps its name and accepts no runs, and only an active one can be renamed.
            deleted_id = experiment.experiment_id
            client.restore_experiment(deleted_id)
            client.rename_experiment(deleted_id, f"{qualified_name} (deleted, {deleted_id})")
            client.delete_experiment(deleted_id)
            experiment = None
        if experiment is None:
            return client.create_experiment(
                qualified_name,
                _get_artifact_location(connection, qualified_name),
                _build_experiment_tags(experiment_name),
            )
        _require_own_store(connection, qualified_name, experiment.artifact_location)
        for key, value in _build_experiment_tags(experiment_name).items():
            if key not in experiment.tags:
                client.set_experiment_tag(experiment.experiment_id, key, value)
        return str(experiment.experiment_id)


def allocate_run_number(connection: Connection, experiment_id: str, initial_count: int) -> int:
    """Increment the experiment's run counter, which starts at `initial_count`, and return its new value."""
    client = connection.get_client()
    with connection.catalog.acquire_mutex(_EXPERIMENTS_LOCK):
        # MLflow stores the counter, since the catalog may lack earlier runs.
        number = int(client.get_experiment(experiment_id).tags.get(_RUN_COUNT_TAG, initial_count)) + 1
        client.set_experiment_tag(experiment_id, _RUN_COUNT_TAG, number)
    return number


def _require_own_store(connection: Connection, qualified_name: str, location: str) -> None:
    """Raise `InputError` if the artifact `location` is in the store of another copy of the project."""
    expected = _get_artifact_location(connection, qualified_name)
    if expected is None or location == expected or not location.endswith(f"/mlflow/{qualified_name}"):
        return
    actual_path, expected_path = strip_file_scheme(location), strip_file_scheme(expected)
    # A symbolic link gives one store two paths.
    if is_local(actual_path) and Path(actual_path).resolve() == Path(expected_path).resolve():
        return
    raise InputError(
        f"The MLflow experiment `{qualified_name}` keeps its artifacts in {actual_path}, outside this project's "
        f"store, {connection.store.root}. If this project is a copy, give it its own `mlflow` or `name`. "
        f"If it replaces the other one, {expected_path} must exist and {actual_path} must not."
    )


def _build_experiment_tags(experiment_name: str) -> dict[str, str]:
    view = {
        "name": "Runs without trials",
        "createdAt": int(time.time() * 1000),
        "state": json.dumps(VIEW_STATE),
    }
    return {
        # Without this tag, a UI that has no mode switch opens its GenAI pages.
        EXPERIMENT_KIND_TAG: "custom_model_development",
        DESCRIPTION_TAG: (
            f"Runs of `{experiment_name}`. A filter on `fingerprint` hides their trials; clear it to see them."
        ),
        VIEW_TAG: json.dumps(view),
    }


def _get_artifact_location(connection: Connection, qualified_name: str) -> str | None:
    """Return a URL in the store, which every worker can reach, or None if a server chooses the location."""
    if connection.is_server:
        return None
    return to_url(connection.store.get_uri(f"mlflow/{qualified_name}"))
