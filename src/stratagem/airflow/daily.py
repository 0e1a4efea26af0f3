"""The facts DAG and the cohorts DAG. An asset's partition key passes the day from one to the other."""

from collections.abc import Sequence
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, CronPartitionTimetable, PartitionedAssetTimetable, task

from stratagem.airflow.backfill import process_day
from stratagem.airflow.days import get_requested_day, is_backfill, publish_day
from stratagem.airflow.form import build_day_form
from stratagem.airflow.names import build_cohort_asset, build_daily_asset
from stratagem.airflow.task_process import open_task_workspace
from stratagem.spec.project import ProjectSpec

_FACTS_DAG_DOC = """\
Captures each source's rows from before the day, then starts the cohorts DAG. A day that is captured again
changes nothing. A source whose rows have not arrived is awaited, so that a late file never looks like churn.

**Backfill** this DAG to snapshot past days, in any order. One capture serves them all.
"""
_COHORTS_DAG_DOC = """\
Measures every user's attributes as they were known before the day, then selects each cohort's members. It
starts when the facts DAG has captured a day. The **Stratagem** page shows each cohort's size, mix and turnover.

**Trigger** it with a day to snapshot that day under the definitions as they now are.
"""


def build_facts_dag(directory: Path, project: ProjectSpec, default_args: dict[str, Any]) -> DAG:
    """Build the DAG that captures each source on the project's schedule."""
    facts = build_daily_asset(directory, project, "facts")

    @task
    def day() -> str:
        """Resolve the day once, so that every source is captured up to the same frontier."""
        if requested_day := get_requested_day():
            return requested_day.isoformat()
        from stratagem.workflows.capture import find_default_day

        with open_task_workspace(directory) as workspace:
            workspace.select_engine(workspace.project.spec.captured_sources)
            return workspace.run_with_fallback(partial(find_default_day, workspace)).isoformat()

    # All sources share one asset: with one asset each, clearing a single capture would not trigger the cohorts DAG.
    @task(outlets=[facts])
    def publish(day: str) -> None:
        """Publish the asset event for the day's facts."""
        publish_day(facts, day)

    with DAG(
        facts.name,
        description="Captures each source's rows from before the day.",
        doc_md=_FACTS_DAG_DOC,
        schedule=CronPartitionTimetable(project.schedule, timezone=project.timezone, key_format="%Y-%m-%d"),
        params=build_day_form("Leave it empty for the day after the newest row of any source.").to_params(),
        catchup=False,
        default_args=default_args,
        tags={"stratagem", project.name},
    ) as dag:
        resolved_day: Any = day()
        _add_capture_tasks(directory, project, resolved_day, for_cohorts=False) >> publish(resolved_day)
    return dag


def build_cohorts_dag(directory: Path, project: ProjectSpec, default_args: dict[str, Any]) -> DAG:
    """Build the DAG that snapshots the attributes and cohorts for each day that the facts DAG publishes."""
    facts, cohorts = (build_daily_asset(directory, project, stage) for stage in ("facts", "cohorts"))

    def create_snapshot(name: str | None, day: date | None) -> str:
        """Snapshot the cohort `name`, or the attributes if it is None, and return the day in ISO format."""
        from stratagem.workflows import snapshot
        from stratagem.workflows.capture import get_frontier

        with open_task_workspace(directory) as workspace:
            workspace.select_engine(workspace.project.spec.reference_sources)
            snapshot_day = day or get_frontier(workspace)

            def snapshot_days(days: Sequence[date]) -> None:
                workspace.run_with_fallback(partial(snapshot.create_snapshots, workspace, name, days))

            if snapshot.can_reuse_snapshots(workspace, name):
                process_day(
                    workspace,
                    snapshot_day,
                    facts,
                    snapshot_days,
                    lambda pending_day, _: snapshot.has_snapshots(workspace, name, [pending_day]),
                )
            else:
                snapshot_days([snapshot_day])
        return snapshot_day.isoformat()

    @task(inlets=[facts])
    def attributes() -> str:
        """Measure every user's attributes on the day."""
        return create_snapshot(None, get_requested_day())

    @task(inlets=[facts])
    def cohort(name: str, day: str) -> None:
        """Select the cohort's members on the day."""
        publish_day(build_cohort_asset(project, name), create_snapshot(name, date.fromisoformat(day)))

    @task(outlets=[cohorts])
    def publish(day: str) -> None:
        """Publish the asset event for the day's cohorts and the facts that are captured for them."""
        publish_day(cohorts, day)

    with DAG(
        cohorts.name,
        description="Snapshots the attributes and each cohort, once the day's facts are in.",
        doc_md=_COHORTS_DAG_DOC,
        schedule=PartitionedAssetTimetable(assets=facts),
        params=build_day_form("Leave it empty for the latest day captured.").to_params(),
        # A backfill of the facts DAG starts a run of this DAG for each day, which would occupy every task slot.
        max_active_runs=2,
        default_args=default_args,
        tags={"stratagem", project.name},
    ) as dag:
        day: Any = attributes()
        cohort_tasks = [
            cohort.override(task_id=f"cohort_{name}", outlets=[build_cohort_asset(project, name)])(name, day)
            for name in project.cohorts
        ]
        capture_tasks = _add_capture_tasks(directory, project, day, for_cohorts=True)
        for capture in capture_tasks:
            capture.set_upstream(cohort_tasks)
        (capture_tasks or cohort_tasks) >> publish(day)
    return dag


def _add_capture_tasks(directory: Path, project: ProjectSpec, day: Any, *, for_cohorts: bool) -> list[Any]:
    """Add a task for each source with `capture: cohorts` if `for_cohorts`, and otherwise for each other source."""

    # The limit is on the task, not on DAG runs, so that a day that waits for its rows blocks no other day.
    @task(max_active_tis_per_dag=1)
    def capture(source: str, day: str) -> None:
        """Capture the source's rows from before the day."""
        from stratagem.workflows.capture import capture_source

        with open_task_workspace(directory) as workspace:
            workspace.select_engine([source])
            workspace.run_with_fallback(
                partial(
                    capture_source,
                    workspace,
                    source,
                    date.fromisoformat(day),
                    include_later_days=is_backfill(),
                )
            )

    return [
        capture.override(task_id=f"capture_{name}")(name, day)
        for name in project.captured_sources
        if (project.sources[name].capture == "cohorts") == for_cohorts
    ]
