"""The state of a project's sources, cohorts and runs. All but the runs' aliases comes from the catalog."""

from datetime import UTC, date, datetime
from typing import Any

from stratagem.catalog.runs import RunRecord
from stratagem.workflows.aliases import fetch_current_aliases
from stratagem.workflows.experiment.model_outputs import EvaluateOutput, RegisterOutput
from stratagem.workspace import Workspace

_MAX_RECENT_RUNS = 20


def get_project_status(
    workspace: Workspace, day: date = date.max, *, include_runs: bool = True
) -> dict[str, Any]:
    """Return the `--json` output of `stratagem status`, without the scores.

    Args:
        workspace: The project.
        day: Each cohort is reported on its latest day up to this one that has a snapshot.
        include_runs: Whether to add the recent runs, whose aliases are requested from MLflow.

    Raises:
        MissingDataError: If the catalog, the whole store or a source's current facts are missing.
    """
    missing_counts = workspace.validate_store()
    project = workspace.project.spec
    all_users = workspace.catalog.snapshots.find_latest_entry(None, day)
    return {
        "project": project.name,
        "users": all_users.snapshot.members if all_users else None,
        "sources": [_get_source_status(workspace, name) for name in project.captured_sources],
        "cohorts": [_get_cohort_status(workspace, name, day) for name in project.cohorts],
        "missing": missing_counts,
    } | (_list_runs(workspace) if include_runs else {})


def _list_runs(workspace: Workspace) -> dict[str, Any]:
    recent_runs = [
        _get_run_status(workspace, run) for run in workspace.catalog.runs.list_recent_runs(_MAX_RECENT_RUNS)
    ]
    registered_runs = [run for run in recent_runs if run.get("version")]
    aliases = fetch_current_aliases(workspace, {run["experiment"] for run in registered_runs})
    for run in registered_runs:
        run["alias"] = aliases.by_run_id.get(run["run_id"])
    return {"runs": recent_runs, "registry_error": aliases.error}


def _get_source_status(workspace: Workspace, name: str) -> dict[str, Any]:
    if (capture := workspace.catalog.captures.find_capture(name)) is None:
        return {"name": name, "frontier": None}
    return {
        "name": name,
        **capture.model_dump(mode="json", include={"frontier", "newest"}),
        **capture.tally.model_dump(),
    }


def _get_cohort_status(workspace: Workspace, name: str, until: date) -> dict[str, Any]:
    if (latest := workspace.catalog.snapshots.find_latest_entry(name, until)) is None:
        return {"name": name, "day": None}
    snapshot = latest.snapshot
    population = snapshot.report["rows_in"] if snapshot.report else snapshot.members
    return {
        "name": name,
        "day": latest.day.isoformat(),
        "members": snapshot.members,
        "population": population,
    }


def _get_run_status(workspace: Workspace, run: RunRecord) -> dict[str, Any]:
    status: dict[str, Any] = {
        "run_id": run.id,
        "experiment": run.experiment,
        "started": datetime.fromtimestamp(run.started_at, UTC).isoformat(timespec="seconds"),
        "state": run.state,
        "cause": run.cause,
    }
    if evaluation := workspace.catalog.steps.find_output(run.id, EvaluateOutput):
        status |= {"metric": evaluation.metric, "metrics": evaluation.metrics}
    if registration := workspace.catalog.steps.find_output(run.id, RegisterOutput):
        status |= {"passed": registration.passed, "version": registration.version, "alias": None}
    return status
