"""Determines the day of a daily DAG run, and publishes it to downstream DAGs."""

from datetime import date, datetime

from airflow.sdk import Asset, get_current_context

from stratagem.airflow.form import build_day_form
from stratagem.errors import InputError


def get_requested_day() -> date | None:
    """Return the day from the run's partition key or trigger form, or None if neither has one.

    The logical date is not used, because the trigger form sets it to the current time.

    Raises:
        InputError: The run's `conf` is invalid, or its partition key is not an ISO date.
    """
    context = get_current_context()
    conf = context["dag_run"].conf or {}
    build_day_form("").validate_conf(conf)
    iso_date = context["partition_key"] or conf.get("day")
    try:
        return date.fromisoformat(iso_date) if iso_date else None
    except ValueError:
        raise InputError(f"The partition key `{iso_date}` is not a day. Write it like 2024-03-31.") from None


def publish_day(asset: Asset, day: str) -> None:
    """Add `day`, an ISO date, as a partition of the task's outlet event for `asset`."""
    event = get_current_context()["outlet_events"][asset]
    event.add_partitions(day)
    if is_backfill():
        event.extra = {"backfill": True}


def is_backfill() -> bool:
    """Return whether this DAG run is part of a backfill, or was triggered by one."""
    return get_current_context()["dag_run"].run_type == "backfill" or get_backfill_event_time() is not None


def get_backfill_event_time() -> datetime | None:
    """Return the time of the asset event that triggered this run, if a backfill published it."""
    events = get_current_context()["dag_run"].consumed_asset_events
    return max((event.timestamp for event in events if event.extra.get("backfill")), default=None)
