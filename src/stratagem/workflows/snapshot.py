"""Creates the missing snapshots of the population's attributes and of the cohorts."""

from collections.abc import Sequence
from datetime import date
from functools import partial
from itertools import dropwhile

from stratagem.cohorts.schema_history import SchemaOnlyHistory
from stratagem.progress import report_progress
from stratagem.spec.time import list_days_between
from stratagem.workflows.capture import capture_all_sources
from stratagem.workflows.checks import check_project
from stratagem.workflows.histories import open_latest_history
from stratagem.workflows.maintenance.repair import repair_after_rebuild
from stratagem.workflows.profiles import add_profiles
from stratagem.workflows.snapshot_keys import get_current_snapshot_key
from stratagem.workflows.sources import open_source
from stratagem.workspace import Workspace


def capture_and_snapshot(
    workspace: Workspace,
    start: date | None = None,
    end: date | None = None,
    *,
    rebuild: bool = False,
    confirm_loss: bool = False,
) -> list[date]:
    """Capture the facts before `end`, snapshot the days from `start` to `end`, and return those days.

    Args:
        workspace: The open project.
        start: The first day to snapshot. By default, `end`.
        end: The last day to snapshot. By default, the latest day for which every source's rows have arrived.
        rebuild: Whether to discard the captured facts and read all history again.
        confirm_loss: Whether the capture may drop many facts.
    """
    if start and end:
        # Rejects an invalid range before anything is captured.
        list_days_between(start, end)
    workspace.select_engine(workspace.project.spec.sources)
    # Each part falls back to Spark separately, so that a finished rebuild is never repeated.
    with repair_after_rebuild(workspace, rebuild):
        end = workspace.run_with_fallback(
            partial(capture_all_sources, workspace, end, rebuild=rebuild, confirm_loss=confirm_loss)
        )
    days = list_days_between(start or end, end)
    workspace.run_with_fallback(
        partial(_create_missing_snapshots, workspace, [None, *workspace.project.spec.cohorts], days)
    )
    return days


def create_snapshots(workspace: Workspace, cohort: str | None, days: Sequence[date]) -> None:
    """Snapshot `cohort`, or the population if it is None. The engine does not start if all `days` exist."""
    _create_missing_snapshots(workspace, [cohort], days)


def _create_missing_snapshots(
    workspace: Workspace, cohorts: Sequence[str | None], days: Sequence[date]
) -> None:
    if not (
        pending_cohorts := list(dropwhile(lambda cohort: has_snapshots(workspace, cohort, days), cohorts))
    ):
        return
    with open_latest_history(workspace) as history:
        if None in pending_cohorts:
            with report_progress("attributes"):
                check_project(SchemaOnlyHistory.from_history(history))
                history.ensure_snapshots(None, days)
        names = list(filter(None, pending_cohorts))
        sampled_names = [name for name in names if history.project.spec.cohorts[name].is_sampled]
        if len(sampled_names) > 1:
            from stratagem.cohorts.batch_sampling import sample_cohorts_in_batches

            with report_progress("sample cohorts"):
                sample_cohorts_in_batches(history, sampled_names, days)
        for name in names:
            with report_progress(f"cohort {name}"):
                history.ensure_snapshots(name, days)
        add_profiles(history, names)


def has_snapshots(workspace: Workspace, cohort: str | None, days: Sequence[date]) -> bool:
    """Return whether each of `days` has a current snapshot and, for a cohort, its profile."""
    if not can_reuse_snapshots(workspace, cohort):
        return False
    snapshots = workspace.catalog.snapshots.find_snapshots(
        get_current_snapshot_key(workspace, cohort), set(days)
    )
    return all(day in snapshots and (snapshots[day].profile or not cohort) for day in days)


def can_reuse_snapshots(workspace: Workspace, cohort: str | None) -> bool:
    """Return false if the cohort's `reference` is a table, whose changes cannot be detected."""
    reference = cohort and workspace.project.spec.cohorts[cohort].reference
    return not reference or all(open_source(workspace, reference).fingerprint_partitions().values())
