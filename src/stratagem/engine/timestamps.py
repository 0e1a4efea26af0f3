"""Timestamp arithmetic on Spark columns, in the session's time zone, which is the project's."""

from stratagem.spec.time import Duration
from stratagem.sql import functions as F
from stratagem.sql.column import Column


def add_duration(instant: Column, duration: Duration) -> Column:
    """Return `instant` plus `duration`. Days are calendar days in the session's zone; other units are elapsed time."""
    if duration.days:
        return instant + F.call("make_interval", 0, 0, 0, duration.days)
    return F.timestamp_micros(F.unix_micros(instant) + duration.seconds * 1_000_000)


def get_previous_instant(instant: Column) -> Column:
    """Return `instant` minus one microsecond, the resolution of a timestamp."""
    return F.timestamp_micros(F.unix_micros(instant) - 1)
