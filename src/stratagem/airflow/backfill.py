"""Collects the days of an Airflow backfill, so that one task can process them as a batch."""

import time
from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING

from airflow.sdk import Asset, get_current_context

from stratagem.airflow.days import get_backfill_event_time

if TYPE_CHECKING:
    from stratagem.workspace import Workspace


BATCH_WINDOW = timedelta(minutes=1)
"""How long a task with a pending day waits for more of the backfill's days to be published."""


MAX_BATCH_DAYS = 366


def process_day(
    workspace: Workspace,
    day: date,
    upstream_asset: Asset,
    process_days: Callable[[Sequence[date]], object],
    is_done: Callable[[date, datetime], bool],
) -> None:
    """Process `day`. In a backfill, also process the other pending days, so that their runs finish at once.

    Args:
        workspace: The project's workspace.
        day: The day of this DAG run.
        upstream_asset: The asset whose events trigger this DAG.
        process_days: Does the work for the given days.
        is_done: Given a day and the time of its asset event, returns whether the day is already processed.
    """
    from stratagem.workflows.backfill import process_backfill_batch

    if (event_time := get_backfill_event_time()) is None:
        process_days([day])
        return
    task_instance = get_current_context()["ti"]
    process_backfill_batch(
        workspace,
        day,
        event_time,
        job_name=f"{task_instance.dag_id} {task_instance.task_id}",
        list_requested_days=lambda: _collect_published_days(upstream_asset, event_time),
        process_days=process_days,
        is_done=is_done,
    )


def _collect_published_days(asset: Asset, since: datetime) -> dict[date, datetime]:
    """Return the days that the backfill has published on `asset`, with their event times.

    Airflow does not give a task the date range of its backfill, so the days are read from asset events.
    """
    context, deadline = get_current_context(), time.monotonic() + BATCH_WINDOW.total_seconds()
    while context["ti"].get_dr_count(asset.name, states=["queued", "running"]):
        if time.monotonic() > deadline:
            break
        time.sleep(1)
    # Runs do not start in event order, so events shortly before `since` are included.
    events = context["inlet_events"][asset].after((since - BATCH_WINDOW).isoformat()).limit(MAX_BATCH_DAYS)
    return {
        date.fromisoformat(str(event.partition_key)): event.timestamp
        for event in events
        if (event.extra or {}).get("backfill")
    }
