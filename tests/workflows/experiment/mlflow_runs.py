"""Helpers that access the MLflow run of a `Run`."""

import mlflow.artifacts

from stratagem.workflows.experiment import recording


def get_mlflow_run(run):
    return run.workspace.tracker.get_client().get_run(run.id)


def load_artifact(run, path):
    return mlflow.artifacts.load_text(f"{get_mlflow_run(run).info.artifact_uri}/{path}")


def create_trial_logger(run):
    return run.workspace.tracker.create_trial_logger(recording.get_experiment_id(run), run.id, run.id, "auc")


def list_child_runs(run, *conditions):
    """Return the MLflow child runs of `run` that match the filter `conditions`."""
    return run.workspace.tracker.search_child_runs(recording.get_experiment_id(run), run.id, *conditions)
