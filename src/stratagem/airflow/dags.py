"""The public functions that a DAG file calls."""

from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, TaskGroup, get_parsing_context

from stratagem.airflow.daily import build_cohorts_dag, build_facts_dag
from stratagem.airflow.experiment import add_step_tasks, build_experiment_dag
from stratagem.airflow.names import get_dag_id
from stratagem.airflow.retries import DEFAULT_SOURCE_TIMEOUT, build_retry_args
from stratagem.airflow.scores import build_scores_dag, needs_scores_dag
from stratagem.errors import InputError
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.files import (
    find_project,
    get_experiment_file,
    list_experiment_files,
    load_experiment,
    load_project,
)


def build_dags(folder: str | Path, *, wait_for_sources: timedelta = DEFAULT_SOURCE_TIMEOUT) -> list[DAG]:
    """Define the DAGs of a project. Calling this in a DAG file registers them.

    When a task parses the file again, the DAGs of other experiments are not built.

    Args:
        folder: The project directory.
        wait_for_sources: How long a capture task waits for a source that is behind before it fails.

    Raises:
        InputError: `stratagem.yaml` is missing or invalid. An invalid experiment only marks its own DAG.
    """
    directory = find_project(folder)
    project, experiment_files = load_project(directory).spec, list_experiment_files(directory)
    default_args = {"owner": "stratagem", **build_retry_args(wait_for_sources)}
    dags = [
        build_dag(directory, project, default_args)
        for build_dag in (build_facts_dag, build_cohorts_dag)
        if project.captured_sources
    ]
    current_dag_id = get_parsing_context().dag_id
    for name, file in experiment_files.items():
        dag_id = get_dag_id(project, name)
        if current_dag_id and not current_dag_id.startswith(dag_id):
            continue
        experiment: ExperimentSpec | InputError
        try:
            experiment = load_experiment(directory, project, name).spec
        except InputError as error:
            experiment = error
        dags.append(build_experiment_dag(directory, project, file, experiment, default_args))
        if needs_scores_dag(file, experiment):
            # Experiment names contain no dot, so the id with a dot cannot collide with an experiment's DAG.
            dag_id += ".scores" if f"{name}_scores" in experiment_files else "_scores"
            dags.append(build_scores_dag(directory, project, name, dag_id, default_args))
    return dags


def experiment_group(
    folder: str | Path, name: str, *, overrides: Mapping[str, Any] | None = None, **group: Any
) -> TaskGroup:
    """Add an experiment's tasks to the current DAG as one task group.

    Args:
        folder: The project directory.
        name: The experiment's name.
        overrides: Maps keys such as `tune.trials` to values, which may be templates or other tasks' outputs.
        **group: Arguments for `TaskGroup`. `group_id` defaults to `name`.

    Raises:
        InputError: `stratagem.yaml` is missing or invalid, or there is no experiment `name`.
    """
    directory = find_project(folder)
    get_experiment_file(directory, name)
    group = {"group_id": name, "tooltip": f"The experiment {name}", "add_suffix_on_collision": True, **group}
    with TaskGroup(**group) as task_group:
        retry_args = {
            key: value for key, value in build_retry_args().items() if key not in task_group.dag.default_args
        }
        task_group.default_args = retry_args | task_group.default_args
        add_step_tasks(directory, load_project(directory).spec, name, overrides=dict(overrides or {}))
    return task_group
