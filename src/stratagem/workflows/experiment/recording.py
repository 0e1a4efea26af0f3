"""Records a run in MLflow: its name, definitions, description, inputs and final state."""

import json
from collections.abc import Mapping

from mlflow.entities import LoggedModel

from stratagem.catalog.runs import Pin
from stratagem.reporting.contents import RunResult
from stratagem.reporting.page import render_description
from stratagem.spec.keys import flatten_settings, to_dotted_path
from stratagem.storage.store import TableRef
from stratagem.tracking import lineage
from stratagem.tracking.artifacts import dump_yaml
from stratagem.tracking.tags import SOURCE_NAME_TAG
from stratagem.workflows.experiment import links
from stratagem.workflows.experiment.run import Run
from stratagem.workspace import Workspace

_MAX_RUN_NAME_LENGTH = 100


def create_mlflow_run(workspace: Workspace, experiment_name: str, pin: Pin, origin: Mapping[str, str]) -> Run:
    """Create the run in MLflow, and log the definitions in `pin`.

    Args:
        workspace: The project.
        experiment_name: The name of the experiment.
        pin: The run's inputs.
        origin: Tags that identify what started the run.
    """
    tracker = workspace.tracker
    experiment_id = pin.mlflow_experiment or tracker.open_experiment(experiment_name)
    tags = {"fingerprint": pin.fingerprint, SOURCE_NAME_TAG: pin.experiment.file, **origin}
    if pin.replay_of:
        tags["replay_of"] = pin.replay_of
    run_count = workspace.catalog.runs.count_by_experiment().get(experiment_name, 0)
    run_name = _format_run_name(experiment_name, tracker.allocate_run_number(experiment_id, run_count), pin)
    run = Run(workspace, tracker.create_run(experiment_id, run_name, tags), experiment_name, pin)
    try:
        set_run_description(run)
        _log_definitions(run)
    except BaseException as error:
        # The caller has no run id yet, so it cannot terminate the run.
        terminate_mlflow_run(run, repr(error))
        raise
    return run


def terminate_mlflow_run(run: Run, cause: str | None) -> None:
    """Mark the run as finished, or as failed if there is a `cause`. Child runs that are still running are killed."""
    tracker = run.workspace.tracker
    for child in tracker.search_child_runs(get_experiment_id(run), run.id, "attributes.status = 'RUNNING'"):
        tracker.set_tags(child.info.run_id, {"state": "failed"})
        tracker.terminate_run(child.info.run_id, "KILLED")
    if cause is not None:
        tracker.set_tags(run.id, {"cause": cause})
        set_run_description(run, cause=cause)
    else:
        _clear_failure_cause(run)
    tracker.terminate_run(run.id, "FINISHED" if cause is None else "FAILED")


def resume_mlflow_run(run: Run) -> None:
    """Mark a failed run as running again, as when its Airflow task is cleared."""
    _clear_failure_cause(run)
    run.workspace.tracker.resume_run(run.id)


def get_experiment_id(run: Run) -> str:
    """Return the id of the run's MLflow experiment. MLflow is queried only if the pin lacks it."""
    return run.pin.mlflow_experiment or run.workspace.tracker.get_experiment_id(run.id)


def get_logged_model(run: Run) -> LoggedModel:
    """Return the model that the run's `train` step logged, or raise `InputError` if there is none."""
    return run.workspace.tracker.models.get_model(get_experiment_id(run), run.id)


def set_run_description(run: Run, *, result: RunResult | None = None, cause: str | None = None) -> str:
    """Set the run's description in MLflow, and return its Markdown.

    Args:
        run: The run to describe.
        result: The gate's result, once there is one.
        cause: Why the run failed, if it did.
    """
    # A link within the UI needs no address, so it is valid wherever the server is reached.
    urls = {
        "Report": links.get_report_artifact_page(run).removeprefix("/") if result else None,
        "Airflow run": links.get_airflow_url(run),
        "All runs": links.get_run_list_page(run).removeprefix("/"),
    }
    markdown = render_description(result, cause, {title: url for title, url in urls.items() if url})
    run.workspace.tracker.set_description(run.id, markdown)
    return markdown


def log_funnel(run: Run, counts: Mapping[str, int]) -> None:
    """Log a step's `counts` as metrics under `funnel/`."""
    run.workspace.tracker.log_metrics(run.id, {f"funnel/{name}": count for name, count in counts.items()})


def log_dataset(run: Run, table: TableRef, row_count: int) -> None:
    """Log the data set `table` and the pinned version of each source as the run's inputs."""
    tracker, store = run.workspace.tracker, run.workspace.store
    source_datasets = []
    for name, number in run.pin.captures.items():
        if capture := run.workspace.catalog.captures.find_capture(name, number):
            definition = run.pin.project.dump_unexpanded(exclude_none=True)["sources"][name]
            origin = {key: definition[key] for key in ("path", "table", "sql") if key in definition}
            source_datasets.append(lineage.build_capture_dataset(name, capture, origin))
    source_datasets += [
        lineage.build_table_dataset(store, name, copy.table, {}) for name, copy in run.pin.copies.items()
    ]
    digests = {dataset.name: dataset.digest for dataset in source_datasets}
    profile = {"num_rows": row_count, "sources": digests}
    tracker.log_inputs(run.id, lineage.build_table_dataset(store, run.name, table, profile), source_datasets)
    # Parameters appear in MLflow's run comparison, which then distinguishes new data from new settings.
    tracker.log_params(run.id, {f"data.{name}": digest for name, digest in digests.items()})


def _log_definitions(run: Run) -> None:
    """Log the experiment's settings as parameters, and both YAML files as artifacts."""
    tracker, pin = run.workspace.tracker, run.pin
    settings = flatten_settings(pin.experiment.dump_unexpanded(exclude_none=True))
    tracker.log_params(run.id, {to_dotted_path(key): value for key, value in settings})
    for path, document in (("stratagem.yaml", pin.project), (f"experiments/{run.name}.yaml", pin.experiment)):
        tracker.log_file(
            run.id, f"definitions/{path}", dump_yaml(document.dump_unexpanded(exclude_unset=True))
        )


def _clear_failure_cause(run: Run) -> None:
    tags = run.workspace.tracker.get_tags(run.id)
    if "cause" in tags:
        run.workspace.tracker.delete_tag(run.id, "cause")
        # If the run has since reached the gate, its description already shows the result.
        if "gate" not in tags:
            set_run_description(run)


def _format_run_name(experiment_name: str, run_number: int, pin: Pin) -> str:
    """Return a name such as `churn #3: tune.trials=5`, which lists the replay and the overrides."""
    changes = [f"replay of {pin.replay_of[:8]}"] if pin.replay_of else []
    changes += [_format_override(pin, key) for key in dict.fromkeys(pin.experiment.overridden)]
    name = f"{experiment_name} #{run_number}" + (f": {', '.join(changes)}" if changes else "")
    return name if len(name) <= _MAX_RUN_NAME_LENGTH else f"{name[: _MAX_RUN_NAME_LENGTH - 1]}…"


def _format_override(pin: Pin, key: str) -> str:
    value = pin.experiment.spec.model_dump(mode="json", exclude_unset=True)
    for segment in key.split("."):
        try:
            value = value[int(segment) if isinstance(value, list) else segment]
        except LookupError, TypeError, ValueError:
            # The key is a shorthand, which the definitions store under another key.
            return key
    if isinstance(value, dict) and len(value) == 1:
        (value,) = value.values() if "kind" in value else [value]
    return f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
