"""Records a run's final state in the catalog and in MLflow, even after a crash or an outage of either."""

from contextlib import suppress

from stratagem.catalog.runs import RunMark
from stratagem.errors import InputError, describe_transient_error, is_interruption
from stratagem.workflows.experiment.run import Run
from stratagem.workspace import Workspace


def end_run(run: Run) -> None:
    """Mark `run` as finished."""
    _close_run(run, None)


def fail_run(run: Run, cause: BaseException | str) -> None:
    """Mark `run` as failed. The stored `cause` omits the user values that an `InputError` quotes."""
    if isinstance(cause, str):
        _close_run(run, cause)
    elif isinstance(cause, InputError):
        _close_run(run, cause.format_redacted())
    elif is_interruption(cause):
        _close_run(run, "It was interrupted.")
    else:
        _close_run(
            run, describe_transient_error(cause) or f"{type(cause).__name__}: {cause}".removesuffix(": ")
        )


def resume_run(run: Run) -> None:
    """Mark a failed run as running again, after one of its Airflow tasks was cleared."""
    from stratagem.workflows.experiment.recording import resume_mlflow_run

    with run.workspace.catalog.begin_transaction() as transaction:
        transaction.runs.update_state(run.id, "running")
        transaction.runs.delete_mark(run.id, RunMark.UNREPORTED)
    resume_mlflow_run(run)


def close_orphaned_runs(workspace: Workspace) -> None:
    """Fail the runs whose process was killed, and report to MLflow any final state that it has not received."""
    catalog = workspace.catalog
    for record in catalog.runs.list_runs(state="running"):
        if record.lock_name and not catalog.is_locked(record.lock_name):
            # The run may have ended normally since the query.
            _record_final_state(workspace, record.id, "Its process was killed.", only_if_running=True)
    for record in catalog.runs.list_runs(mark=RunMark.UNREPORTED):
        if record.state != "running":
            # In a stale copy of the catalog, a run that is still active in the original appears orphaned.
            is_stale = workspace.journal.is_catalog_stale()
            _report_final_state(Run.open(workspace, record.id), record.cause, delete_scratch=not is_stale)


def _close_run(run: Run, cause: str | None) -> None:
    _record_final_state(run.workspace, run.id, cause)
    _report_final_state(run, cause)


def _record_final_state(
    workspace: Workspace, run_id: str, cause: str | None, *, only_if_running: bool = False
) -> None:
    """Store the final state in the catalog, marked as not yet reported to MLflow. A `cause` means failure."""
    runs = workspace.catalog.runs
    runs.add_mark([run_id], RunMark.UNREPORTED)
    runs.update_state(
        run_id, "finished" if cause is None else "failed", cause, only_if_running=only_if_running
    )


def _report_final_state(run: Run, cause: str | None, *, delete_scratch: bool = True) -> None:
    from stratagem.workflows.experiment.recording import terminate_mlflow_run

    with run.workspace.tracker.suppress_deleted_run():
        terminate_mlflow_run(run, cause)
    run.workspace.catalog.runs.delete_mark(run.id, RunMark.UNREPORTED)
    # The Spark engine caches tables there between steps. A task may still be writing to it.
    if delete_scratch:
        with suppress(OSError):
            run.workspace.store.delete_directory(f"scratch/{run.id}")
