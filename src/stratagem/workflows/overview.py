"""The data for a project's page in Airflow. It reads only the fields of the catalog that the page shows."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from croniter import croniter

from stratagem.catalog.captures import Capture, RowCounts
from stratagem.catalog.snapshots import CohortProfile, Snapshot
from stratagem.evaluation.results import Estimate
from stratagem.workflows.aliases import fetch_current_aliases
from stratagem.workflows.experiment.model_outputs import EvaluateOutput, RegisterOutput
from stratagem.workflows.experiment.run import Run
from stratagem.workspace import Workspace

COHORT_HISTORY_SPAN = timedelta(days=366)


@dataclass(frozen=True)
class SourceState:
    capture: Capture
    days_behind: int
    """The number of days from the frontier to the latest scheduled capture."""
    previous_counts: RowCounts | None
    """The counts at the previous capture, if that was of the same version."""


@dataclass(frozen=True)
class CohortDay:
    day: date
    member_count: int
    profile: CohortProfile | None


@dataclass(frozen=True)
class CohortHistory:
    days: list[CohortDay]
    """The year up to the latest snapshot, in order."""
    latest: Snapshot


@dataclass(frozen=True)
class RunState:
    run: Run
    started: datetime
    state: str
    cause: str | None
    last_step: str | None
    metric: str | None
    """The metric that was tuned."""
    estimate: Estimate | None
    """The estimate of that metric on the test set."""
    registered: RegisterOutput | None
    alias: str | None
    """The alias that the run's model version has in the registry now."""
    registry_error: str | None
    """Why the alias is unknown."""


def has_catalog(workspace: Workspace) -> bool:
    """Return whether the catalog exists. Opening it would create `home`, which the tasks' OS user must own."""
    settings = workspace.settings
    return settings.database is not None or (settings.home / "catalog.db").exists()


def get_source_state(workspace: Workspace, name: str) -> SourceState | None:
    """Return the state of the source `name`, or None if it has never been captured."""
    captures, project = workspace.catalog.captures, workspace.project.spec
    if (capture := captures.find_capture(name)) is None:
        return None
    due_at: datetime = croniter(project.schedule, datetime.now(ZoneInfo(project.timezone))).get_prev(datetime)
    previous = captures.find_capture(name, capture.number - 1)
    previous_counts = previous.tally if previous and previous.version == capture.version else None
    return SourceState(capture, max(0, (due_at.date() - capture.frontier).days), previous_counts)


def get_cohort_history(workspace: Workspace, name: str) -> CohortHistory | None:
    """Return the history of the cohort `name`, or None if it has no snapshot.

    If a day has snapshots under several definitions, the latest one with a profile is used, or else the latest.
    """
    snapshots = workspace.catalog.snapshots
    if (latest := snapshots.find_latest_entry(name)) is None:
        return None
    summaries = snapshots.list_summaries(name, after=latest.day - COHORT_HISTORY_SPAN)
    # The sort is stable, so the preferred summary of each day comes last.
    summaries.sort(key=lambda summary: summary.profile is not None)
    summaries_by_day = {summary.day: summary for summary in summaries}
    days = [
        CohortDay(day, summary.member_count, summary.profile)
        for day, summary in sorted(summaries_by_day.items())
    ]
    return CohortHistory(
        days, snapshots.find_snapshots(summaries_by_day[latest.day].key, [latest.day])[latest.day]
    )


def count_runs_by_experiment(workspace: Workspace) -> dict[str, int]:
    return workspace.catalog.runs.count_by_experiment()


def find_experiment_name(workspace: Workspace, run_id: str) -> str | None:
    """Return the experiment of the run `run_id`, or None if there is no such run."""
    run = workspace.catalog.runs.find_run(run_id)
    return run.experiment if run else None


def list_run_states(workspace: Workspace, experiment: str, limit: int, offset: int = 0) -> list[RunState]:
    """Return at most `limit` runs of `experiment` from newest to oldest, after skipping `offset` of them."""
    catalog, timezone = workspace.catalog, ZoneInfo(workspace.project.spec.timezone)
    runs = catalog.runs.list_recent_runs(limit, offset, experiment=experiment)
    run_ids = [run.id for run in runs]
    pins, latest_steps = catalog.runs.get_pins(run_ids), catalog.steps.get_latest_steps(run_ids)
    metric_names = catalog.steps.get_output_values(run_ids, EvaluateOutput.step, "metric")
    metrics_by_run = catalog.steps.get_output_values(
        run_ids, EvaluateOutput.step, "evaluation", "overall", "metrics"
    )
    registrations = {
        step.run_id: step.parse_output(RegisterOutput)
        for step in catalog.steps.list_steps(run_ids, RegisterOutput.step)
    }
    has_version = any(registration.version for registration in registrations.values())
    aliases = fetch_current_aliases(workspace, [experiment] if has_version else [])
    states = []
    for run in runs:
        metric, metrics = metric_names.get(run.id), metrics_by_run.get(run.id, {})
        states.append(
            RunState(
                run=Run(workspace, run.id, experiment, pins[run.id]),
                started=datetime.fromtimestamp(run.started_at, timezone),
                state=run.state,
                cause=run.cause,
                last_step=latest_steps[run.id].step if run.id in latest_steps else None,
                metric=metric,
                estimate=Estimate.model_validate(metrics[metric]) if metric in metrics else None,
                registered=registrations.get(run.id),
                alias=aliases.by_run_id.get(run.id),
                registry_error=aliases.error,
            )
        )
    return states
