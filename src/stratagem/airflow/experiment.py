"""Builds an experiment's tasks, in their own DAG or in a user's DAG."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from textwrap import indent
from typing import Any

from airflow.sdk import DAG, Context, CronTriggerTimetable, TaskGroup, chain, get_parsing_context
from airflow.sdk.definitions.param import ParamsDict

from stratagem.airflow.form import FORM_LOCATION, ExperimentForm
from stratagem.airflow.names import build_cohort_asset, build_daily_asset, build_model_asset, get_dag_id
from stratagem.airflow.operators import CreateStudy, Labels, Register, Step, Worker
from stratagem.airflow.runs import fail_unfinished_runs
from stratagem.errors import InputError
from stratagem.spec.document import read_yaml_text
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.project import ProjectSpec

_TASK_DOCS = {
    "labels": "Pins the definitions and the facts, opens the run in MLflow, and joins labels to the examples.",
    "stratify": "Takes the largest training sample that meets the rules.",
    "features": "Measures each example's features as they were known at its time.",
    "create_study": "Creates the Optuna study that the workers share.",
    "worker": "Runs trials until the study has enough.",
    "best": "Picks the best trial.",
    "train": "Fits the best trial's model on all of the training sample.",
    "evaluate": "Tests the model, overall and in each slice, beside a baseline and the champion.",
    "register": "Applies the gate, registers a model that passes it, and writes the report.",
}


def build_experiment_dag(
    directory: Path,
    project: ProjectSpec,
    file: Path,
    experiment: ExperimentSpec | InputError,
    default_args: dict[str, Any],
) -> DAG:
    """Build the DAG of one experiment.

    Args:
        directory: The project directory.
        project: The project's specification.
        file: The experiment's YAML file.
        experiment: The experiment's specification, or the error from loading it, which the DAG then displays.
        default_args: Default arguments of the DAG's tasks.
    """
    name, tags = file.stem, {"stratagem", project.name}
    dag_id = get_dag_id(project, name)
    dag_args: dict[str, Any]
    if isinstance(experiment, InputError):
        # An import error would disable every DAG in the DAG file. The tasks are kept for runs in progress.
        dag_args = {
            "dag_display_name": f"{dag_id} (has an error)",
            "description": str(experiment),
            "doc_md": f"Runs will fail until this is fixed:\n\n{indent(str(experiment), '    ')}\n",
            "tags": tags | {"mistake"},
        }
    else:
        dag_args = {
            "description": f"Builds, tunes, tests and registers the model of the experiment {name}.",
            "doc_md": _build_dag_doc(file),
            "schedule": experiment.schedule
            and CronTriggerTimetable(experiment.schedule, timezone=project.timezone),
            "tags": tags,
        }
    with DAG(dag_id, catchup=False, default_args=default_args, **dag_args) as dag:
        first_task = add_step_tasks(directory, project, name, overrides=None)
    if isinstance(experiment, InputError):
        return dag
    if experiment.cohort:
        first_task.add_inlets([build_cohort_asset(project, experiment.cohort)])
    elif project.sources[experiment.label.source].time:
        first_task.add_inlets([build_daily_asset(directory, project, "facts")])
    # The params are set last, or every task would copy them. They are omitted when a task parses the file, because
    # Airflow would validate the run's values against a form that may have changed since the run started.
    if not get_parsing_context().task_id:
        dag.params = ParamsDict(ExperimentForm(project, experiment).to_params())
    return dag


def add_step_tasks(
    directory: Path, project: ProjectSpec, name: str, overrides: dict[str, Any] | None
) -> Labels:
    """Add the experiment's tasks to the current DAG or task group, and return the first task.

    If `overrides` is None, they are read from the trigger form at run time.
    """

    def build_task_args(task_id: str) -> dict[str, Any]:
        override_location = FORM_LOCATION if overrides is None else "overrides"
        return {
            "task_id": task_id,
            "doc_md": _TASK_DOCS[task_id],
            "directory": str(directory),
            "override_location": override_location,
        }

    first_task = Labels(experiment=name, overrides=overrides, **build_task_args("labels"))
    # The task is referenced by id, because passing its output would add an edge from it to every task in the graph.
    downstream_args = {"first_task_id": first_task.task_id}

    def build_step_tasks(*steps: str) -> list[Step]:
        return [Step(step=step, **build_task_args(step), **downstream_args) for step in steps]

    data_tasks = build_step_tasks("stratify", "features")
    with TaskGroup("tune", tooltip="One Optuna study, shared by parallel workers") as tune:
        study = CreateStudy(**build_task_args("create_study"), **downstream_args)
        workers = Worker.partial(**build_task_args("worker"), **downstream_args).expand(index=study.output)
        best = Step(step="tune", **build_task_args("best"), **downstream_args)
        workers >> best
    model_tasks = build_step_tasks("train", "evaluate")
    register_task = Register(
        outlets=[build_model_asset(directory, project, name)],
        **build_task_args("register"),
        **downstream_args,
    )
    chain(first_task, *data_tasks, tune, *model_tasks, register_task)

    for task in (first_task, *data_tasks, study, workers, best, *model_tasks, register_task):
        _add_callback(
            task, "on_failure_callback", partial(fail_unfinished_runs, directory, first_task.task_id)
        )
    # A killed or skipped task runs no callback, and the DAG run may then either fail or succeed.
    for callback in ("on_failure_callback", "on_success_callback"):
        _add_callback(first_task.dag, callback, partial(fail_unfinished_runs, directory, None))
        setattr(first_task.dag, f"has_{callback}", True)
    return first_task


def _add_callback(owner: object, name: str, callback: Callable[[Context], None]) -> None:
    """Append `callback` to the attribute `name` of `owner`, after the user's callbacks."""
    existing_callbacks = getattr(owner, name)
    setattr(
        owner,
        name,
        [*([existing_callbacks] if callable(existing_callbacks) else existing_callbacks or ()), callback],
    )


def _build_dag_doc(file: Path) -> str:
    return (
        "**Trigger** opens a form that is filled in from the file below; a change there holds for that run "
        "alone. Each task links to the run in MLflow and to its report. Clear `labels` to start again from "
        "the files as they now are, or a later task to carry on.\n\n"
        f"`experiments/{file.name}`\n\n{indent(read_yaml_text(file), '    ')}\n"
    )
