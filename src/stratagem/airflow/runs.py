"""Starts, resumes and fails the experiment run that belongs to a DAG run."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context

from stratagem.airflow.form import ExperimentForm
from stratagem.airflow.origin import build_origin_tags
from stratagem.airflow.task_process import open_task_workspace
from stratagem.airflow.urls import get_airflow_url, get_dag_run_page
from stratagem.errors import InputError
from stratagem.spec.files import load_experiment
from stratagem.spec.fingerprint import compute_fingerprint

if TYPE_CHECKING:
    from stratagem.workflows.experiment.run import Run
    from stratagem.workspace import Workspace

RUN_ID_XCOM_KEY = "run_id"
"""The XCom key of the experiment run's id. It is not a return value, because a failed task returns nothing."""

_STOPPED_MESSAGE = "The run in Airflow was ended before the task began."


def start_experiment_run(
    workspace: Workspace, name: str, overrides: Mapping[str, Any] | None, context: Context
) -> Run:
    """Start a new run from the current files, and fail any run that an earlier attempt of this task started.

    Args:
        workspace: The project's workspace.
        name: The experiment's name.
        overrides: Values by setting key, or None to read them from the trigger form.
        context: The context of the experiment's first task.

    Raises:
        InputError: The definitions or form values are invalid, or the DAG run has already ended.
    """
    from stratagem.workflows.experiment.run import Run
    from stratagem.workflows.experiment.runner import start_run
    from stratagem.workflows.run_origins import fail_runs_by_origin, find_origin_tags

    origin, replay = _get_origin_tags(context, context["ti"].task_id), None
    fail_runs_by_origin(workspace, origin, "Airflow started this run again.")
    tags = dict(origin)
    if airflow_url := get_airflow_url():
        tags["airflow.url"] = airflow_url + get_dag_run_page(*_get_dag_run_ids(context))
    if overrides is None:
        project, conf = workspace.project.spec, context["dag_run"].conf or {}
        form = ExperimentForm(project, load_experiment(workspace.directory, project, name).spec)
        # The form also submits the file's values. After an edit and a clear, those old defaults would look like
        # changes, so the changes of the first attempt are reused.
        request_tags = origin | {"airflow.conf": compute_fingerprint(conf)}
        previous_tags = find_origin_tags(workspace, name, request_tags)
        changes = (
            json.loads(previous_tags["airflow.changes"]) if previous_tags else form.get_changed_values(conf)
        )
        rules_hash = form.hash_changed_rules(changes)
        if previous_tags and previous_tags.get("airflow.rules", rules_hash) != rules_hash:
            raise InputError(
                "The file's rules have changed since their targets were set in the form. Trigger a new run."
            )
        tags |= request_tags | {"airflow.changes": json.dumps(changes), "airflow.rules": rules_hash}
        replay = changes.get("replay") or None
        overrides = form.to_overrides(changes, Run.open(workspace, replay).experiment if replay else None)
    run = start_run(workspace, name, overrides, replay=replay, origin=tags)
    # If the DAG run was ended during the capture, there was no experiment run to fail at that time.
    if not _is_running(context):
        fail_runs_by_origin(workspace, origin, _STOPPED_MESSAGE)
        raise InputError(_STOPPED_MESSAGE)
    context["ti"].xcom_push(RUN_ID_XCOM_KEY, run.id)
    return run


def get_experiment_run(workspace: Workspace, first_task_id: str, context: Context) -> Run:
    """Return the run that the task `first_task_id` started, or raise `InputError` if it started none."""
    from stratagem.workflows.experiment.run import Run

    if not (run_id := context["ti"].xcom_pull(task_ids=first_task_id, key=RUN_ID_XCOM_KEY, map_indexes=None)):
        raise InputError(f"The task `{first_task_id}` has not started a run. Clear it, so that it does.")
    return Run.open(workspace, run_id)


def resume_experiment_run(workspace: Workspace, first_task_id: str, context: Context) -> Run:
    """Return the run that `first_task_id` started, resuming it if it had failed and a task was cleared."""
    from stratagem.workflows.experiment.termination import resume_run

    run = get_experiment_run(workspace, first_task_id, context)
    if run.has_failed() and _is_running(context):
        resume_run(run)
    return run


def fail_unfinished_runs(directory: Path, first_task_id: str | None, context: Context) -> None:
    """Fail the DAG run's experiment runs that are still running.

    This is the failure callback of each task. With `first_task_id` None, it is also the callback that the DAG
    processor calls when the DAG run ends.
    """
    from stratagem.workflows.run_origins import fail_runs_by_origin

    cause = context.get("exception") or "A task in Airflow ended without a result."
    with open_task_workspace(directory) as workspace:
        fail_runs_by_origin(workspace, _get_origin_tags(context, first_task_id), cause)


def _is_running(context: Context) -> bool:
    return bool(context["ti"].get_dagrun_state(*_get_dag_run_ids(context)) == "running")


def _get_dag_run_ids(context: Context) -> tuple[str, str]:
    return context["dag"].dag_id, context["run_id"]


def _get_origin_tags(context: Context, first_task_id: str | None) -> dict[str, str]:
    return build_origin_tags(*_get_dag_run_ids(context), first_task_id)
