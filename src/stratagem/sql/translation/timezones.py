"""Conversions between instants and local times, by Java's rules. The DuckDB session is always in UTC."""

import re
from functools import cache
from zoneinfo import available_timezones

from stratagem.sql.translation.bindings import bind_values
from stratagem.sql.translation.intervals import DAY_US, SECOND_US
from stratagem.sql.translation.values import quote_duckdb_text

_UTC_NAMES = ("UTC", "Etc/UTC", "GMT", "Etc/GMT")
_JAVA_SHORT_IDS = {
    "ACT": "Australia/Darwin",
    "AET": "Australia/Sydney",
    "AGT": "America/Argentina/Buenos_Aires",
    "ART": "Africa/Cairo",
    "AST": "America/Anchorage",
    "BET": "America/Sao_Paulo",
    "BST": "Asia/Dhaka",
    "CAT": "Africa/Harare",
    "CNT": "America/St_Johns",
    "CST": "America/Chicago",
    "CTT": "Asia/Shanghai",
    "EAT": "Africa/Addis_Ababa",
    "ECT": "Europe/Paris",
    "EST": "-05:00",
    "HST": "-10:00",
    "IET": "America/Indiana/Indianapolis",
    "IST": "Asia/Kolkata",
    "JST": "Asia/Tokyo",
    "MIT": "Pacific/Apia",
    "MST": "-07:00",
    "NET": "Asia/Yerevan",
    "NST": "Pacific/Auckland",
    "PLT": "Asia/Karachi",
    "PNT": "America/Phoenix",
    "PRT": "America/Puerto_Rico",
    "PST": "America/Los_Angeles",
    "SST": "Pacific/Guadalcanal",
    "VST": "Asia/Ho_Chi_Minh",
}
_OFFSET_PATTERN = re.compile(
    r"(?:UTC|GMT|UT)?([+-])(?:(\d)|(\d\d)(?:(:?)([0-5]\d)(?:\4([0-5]\d))?)?)", re.ASCII
)


def resolve_zone_id(zone_id: str) -> str | int | None:
    """Return what Spark takes `zone_id` for: an IANA name, an offset in microseconds, or None if it is invalid."""
    zone_id = re.sub(r"([+-])([0-9]):", r"\g<1>0\2:", zone_id, count=1)
    zone_id = re.sub(r"([+-][0-9]{2}):([0-9])\Z", r"\1:0\2", zone_id)
    zone_id = _JAVA_SHORT_IDS.get(zone_id, zone_id)
    if zone_id in ("Z", "UT", "UTC", "GMT"):
        return 0
    if match := _OFFSET_PATTERN.fullmatch(zone_id):
        seconds = int(match[2] or match[3]) * 3600 + int(match[5] or 0) * 60 + int(match[6] or 0)
        return int(f"{match[1]}{seconds}") * SECOND_US if seconds <= 18 * 3600 else None
    return zone_id if zone_id in _list_zone_names() else None


def to_local_time(instant_sql: str, timezone: str) -> str:
    """Return SQL for the `TIMESTAMP` that a `TIMESTAMPTZ` has in `timezone`."""
    if timezone in _UTC_NAMES:
        # A cast would look up the session's zone, which is twenty times slower.
        return f"make_timestamp(epoch_us({instant_sql}))"
    return f"timezone({quote_duckdb_text(timezone)}, {instant_sql})"


def to_instant(local_time_sql: str, timezone: str) -> str:
    """Return SQL for the `TIMESTAMPTZ` of a `TIMESTAMP` in `timezone`.

    A time that occurs twice gives the earlier instant. One that is skipped moves forward by the length of the gap.
    """
    if timezone in _UTC_NAMES:
        return f"make_timestamptz(epoch_us({local_time_sql}))"
    return to_instant_in_zone(local_time_sql, quote_duckdb_text(timezone))


def to_instant_in_zone(local_time_sql: str, zone_sql: str) -> str:
    """Return the SQL of `to_instant` for a zone that is given as SQL, and may differ between rows."""
    return _resolve_local_time(local_time_sql, zone_sql, f"timezone({zone_sql}, local_time)")


def to_day_start(date_sql: str, timezone: str) -> str:
    """Return SQL for the first `TIMESTAMPTZ` of a `DATE` in `timezone`."""
    midnight = f"CAST({date_sql} AS TIMESTAMP)"
    if timezone in _UTC_NAMES:
        return to_instant(midnight, timezone)
    zone = quote_duckdb_text(timezone)
    # If a gap contains midnight, the day starts where the gap ends, which is at most its length before `later`.
    gap_us = f"(epoch_us(timezone({zone}, later)) - epoch_us(local_time))"
    candidates = f"generate_series(epoch_us(later) - {gap_us}, epoch_us(later), {SECOND_US})"
    first_instant = (
        f"make_timestamptz(list_min(list_filter({candidates}, "
        f"lambda candidate: timezone({zone}, make_timestamptz(candidate)) >= local_time)))"
    )
    is_first = f"timezone({zone}, {add_micros_to_instant('later', '-1')}) < local_time"
    fallback = bind_values(
        f"CASE WHEN {is_first} THEN later ELSE {first_instant} END", later=f"timezone({zone}, local_time)"
    )
    return _resolve_local_time(midnight, zone, fallback)


def change_local_time(new_time_sql: str, instant_sql: str, timezone: str) -> str:
    """Return SQL for a `TIMESTAMPTZ` after a change to its local time. It keeps its offset if that is still valid.

    Args:
        new_time_sql: The new `TIMESTAMP`, in terms of the variable `old_time`.
    """
    if timezone in _UTC_NAMES:
        return to_instant(bind_values(new_time_sql, old_time=to_local_time(instant_sql, timezone)), timezone)
    result = bind_values(
        f"CASE WHEN {to_local_time('same_offset', timezone)} = new_time THEN same_offset "
        f"ELSE {to_instant('new_time', timezone)} END",
        same_offset=add_micros_to_instant("instant", "(epoch_us(new_time) - epoch_us(old_time))"),
    )
    result = bind_values(result, new_time=new_time_sql)
    result = bind_values(result, old_time=to_local_time("instant", timezone))
    return bind_values(result, instant=instant_sql)


def add_micros_to_instant(instant_sql: str, micros_sql: str) -> str:
    return f"make_timestamptz(epoch_us({instant_sql}) + {micros_sql})"


def _resolve_local_time(local_time_sql: str, zone_sql: str, fallback_sql: str) -> str:
    """Apply the offset of 24 hours earlier if it is still valid, and otherwise give `fallback_sql`."""
    # DuckDB alone resolves a repeated time to the later instant.
    previous_day = f"timezone({zone_sql}, make_timestamp(epoch_us(local_time) - {DAY_US}))"
    result = bind_values(
        f"CASE WHEN timezone({zone_sql}, earlier) <> local_time THEN {fallback_sql} ELSE earlier END",
        earlier=add_micros_to_instant(previous_day, str(DAY_US)),
    )
    return bind_values(result, local_time=local_time_sql)


@cache
def _list_zone_names() -> set[str]:
    """Return the IANA names that Java has."""
    return available_timezones() - {"Factory", "GMT+0", "GMT-0", "ROC", "localtime", "posixrules"}
