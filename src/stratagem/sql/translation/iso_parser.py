"""Reads every text that Spark's `CAST` accepts as a date or a timestamp, one value at a time."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pyarrow as pa

from stratagem.sql.translation.arrow_functions import register_arrow_function
from stratagem.sql.translation.civil_dates import count_epoch_days, is_valid_date
from stratagem.sql.translation.intervals import DAY_US, SECOND_US
from stratagem.sql.translation.timezones import resolve_zone_id

_CONTROL_CHARACTERS = "".join(map(chr, range(0x21)))
_PADDING = _CONTROL_CHARACTERS + "\x7f"
_FLAGS = re.ASCII | re.DOTALL
_DATE_PATTERN = re.compile(r"([+-]?\d{4,7})(?:-(\d\d?)(?:-(\d\d?)(?:[ T].*)?)?)?", _FLAGS)
_DATE_AND_TIME_PATTERN = re.compile(r"([+-]?\d{4,6})(?:-(\d\d?)(?:-(\d\d?)(?:[ T](.*))?)?)?", _FLAGS)
_TIME_PATTERN = re.compile(r"(\d\d?)(?::(\d\d?)(?::(\d\d?)(?:\.(\d*+))?+(\D.*)?)?)?", _FLAGS)


class ParsedTime(NamedTuple):
    """A local time, and at most one of the offset and the IANA zone that follow it.

    Attributes:
        local_us: Microseconds since 1970-01-01 00:00, or since midnight if `has_date` is False.
    """

    local_us: int
    offset_us: int | None
    zone: str | None
    has_date: bool


def parse_iso_date(text: str) -> int | None:
    """Return the days from 1970-01-01 to the date in `text`, or None if it is invalid."""
    match = _DATE_PATTERN.fullmatch(text.strip(_PADDING))
    day_count = _count_days(match) if match else None
    return day_count if day_count is not None and abs(day_count) < 2**31 - 1 else None


def parse_iso_timestamp(text: str) -> ParsedTime | None:
    """Return the parts of the timestamp in `text`, or None if it is invalid."""
    trimmed_text = text.strip(_PADDING)
    day_count: int | None = 0
    if date_match := _DATE_AND_TIME_PATTERN.fullmatch(trimmed_text):
        day_count, time_text = _count_days(date_match), "0" if date_match[4] is None else date_match[4]
    elif text.startswith("T") or ":" in trimmed_text:
        time_text = trimmed_text[text.startswith("T") :]
    else:
        return None
    if day_count is None or not (match := _TIME_PATTERN.fullmatch(time_text)):
        return None
    hour, minute, second = (int(digits or 0) for digits in match.groups()[:3])
    micros = int((match[4] or "")[:6].ljust(6, "0"))
    local_us = day_count * DAY_US + (hour * 3600 + minute * 60 + second) * SECOND_US + micros
    zone = resolve_zone_id(match[5].strip(_CONTROL_CHARACTERS)) if match[5] else None
    if hour > 23 or minute > 59 or second > 59 or (match[5] and zone is None) or abs(local_us) >= 2**63:
        return None
    offset_us, zone_name = (None, zone) if isinstance(zone, str) else (zone, None)
    return ParsedTime(local_us, offset_us, zone_name, date_match is not None)


@register_arrow_function("parse_iso_dates", "INTEGER")
def parse_iso_dates(texts: pa.ChunkedArray) -> pa.Array:
    return pa.array(
        [None if text is None else parse_iso_date(text) for text in texts.to_pylist()], pa.int32()
    )


@register_arrow_function(
    "parse_iso_timestamps", "STRUCT(local_us BIGINT, offset_us BIGINT, zone_name VARCHAR, has_date BOOLEAN)"
)
def parse_iso_timestamps(texts: pa.ChunkedArray, timezones: pa.ChunkedArray) -> pa.Array:
    """Return a `ParsedTime` for each of `texts`. As in Spark, a time with no date is on the current day."""

    def parse_text(text: str | None) -> ParsedTime | None:
        parsed = None if text is None else parse_iso_timestamp(text)
        if parsed is None or parsed.has_date:
            return parsed
        now = datetime.now(
            UTC if parsed.offset_us is not None else ZoneInfo(parsed.zone or timezones[0].as_py())
        )
        today = now + timedelta(microseconds=parsed.offset_us or 0)
        return parsed._replace(local_us=parsed.local_us + count_epoch_days(*today.timetuple()[:3]) * DAY_US)

    field_types = {
        "local_us": pa.int64(),
        "offset_us": pa.int64(),
        "zone_name": pa.string(),
        "has_date": pa.bool_(),
    }
    return pa.array(list(map(parse_text, texts.to_pylist())), pa.struct(field_types))


def _count_days(match: re.Match[str]) -> int | None:
    year, month, day = (int(digits or 1) for digits in match.groups()[:3])
    return count_epoch_days(year, month, day) if is_valid_date(year, month, day) else None
