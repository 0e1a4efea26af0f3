"""SQL that reads dates and timestamps from text, and gives null for invalid text.

DuckDB's own parsers are fast but lenient, so they get only the rows that match a regular expression.
The remaining rows go to an exact parser in Python.
"""

import re

from stratagem.sql.datetime_patterns import InvalidPatternError, parse_pattern
from stratagem.sql.translation.bindings import bind_values
from stratagem.sql.translation.iso_parser import parse_iso_date, parse_iso_timestamp
from stratagem.sql.translation.pattern_parser import is_pattern_supported
from stratagem.sql.translation.strptime_formats import find_strptime_formats
from stratagem.sql.translation.timezones import to_instant, to_instant_in_zone
from stratagem.sql.translation.values import Conversion, TypedSql, UnsupportedSqlError, quote_duckdb_text
from stratagem.sql.types import DATE, TIMESTAMP, DataType

_DATE = r"[1-9]\d{3}-\d\d?-\d\d?"
_MINUTE = r"[ T](?:[01]?\d|2[0-3]):[0-5]\d"
_SECOND = r":[0-5]\d(?:\.\d{1,9})?"
_OFFSET = r"[+-](?:0\d|1[0-7])(?::?[0-5]\d)?"
_LOCAL_TIME_GUARD = f"{_DATE}(?:{_MINUTE}(?:{_SECOND})?)?"
_INSTANT_GUARD = f"{_DATE}{_MINUTE}{_SECOND}(?:Z| UTC|{_OFFSET})"
_SPACED_OFFSET_GUARD = f"{_DATE}{_MINUTE}{_SECOND} {_OFFSET}"
_CANDIDATE_GUARD = r"^[\x00-\x20\x7f]*(?:[+-]?\d{4}|T\d|\d\d?:)"
"""Matches the start of every valid text."""


def parse_iso_text(value: TypedSql, target: DataType, timezone: str) -> Conversion:
    """Return the cast of the text `value` to the date or timestamp type `target`.

    Raises:
        UnsupportedSqlError: `value` is a literal that may depend on the current time, such as `today` or `12:00`.
    """
    if isinstance(value.constant, str) and (sql := _parse_iso_literal(value.constant, target, timezone)):
        return Conversion(sql)
    if target == DATE:
        branches = {
            r"[1-9]\d{3}-\d\d-\d\d": "TRY_CAST(time_text AS DATE)",
            r"[1-9]\d{3}-\d\d-\d\d[ T].*": "TRY_CAST(left(time_text, 10) AS DATE)",
        }
        fallback = "DATE '1970-01-01' + parse_iso_dates(time_text)"
    else:
        cast = f"TRY_CAST({{}} AS {'TIMESTAMPTZ' if target == TIMESTAMP else 'TIMESTAMP'})"
        branches = {
            _LOCAL_TIME_GUARD: _from_local_time("TRY_CAST(time_text AS TIMESTAMP)", target, timezone),
            _INSTANT_GUARD: cast.format("time_text"),
            _SPACED_OFFSET_GUARD: cast.format("replace(replace(time_text, ' +', '+'), ' -', '-')"),
        }
        result = "CASE WHEN parsed.has_date THEN make_timestamp(parsed.local_us) END"
        if target == TIMESTAMP:
            zone = f"coalesce(parsed.zone_name, {quote_duckdb_text(timezone)})"
            result = _apply_parsed_offset(to_instant_in_zone("make_timestamp(parsed.local_us)", zone))
        fallback = bind_values(
            result, parsed=f"parse_iso_timestamps(time_text, {quote_duckdb_text(timezone)})"
        )
    is_candidate = f"regexp_matches(time_text, '{_CANDIDATE_GUARD}')"
    return Conversion(_choose_parser(value, branches, is_candidate, fallback), can_fail=True)


def parse_formatted_text(value: TypedSql, pattern: str, target: DataType, timezone: str) -> str:
    """Return SQL that reads the text `value` by the datetime `pattern`, as the timestamp type `target`.

    Raises:
        UnsupportedSqlError: `pattern` is invalid, or has a field such as an era or a zone's name.
    """
    try:
        section = parse_pattern(pattern, "parsing")
    except InvalidPatternError as error:
        raise UnsupportedSqlError(f"the datetime pattern `{pattern}`, in which {error}") from None
    if not is_pattern_supported(section):
        raise UnsupportedSqlError(f"the datetime pattern `{pattern}`")
    result = _from_local_time("make_timestamp(parsed.local_us)", target, timezone)
    result = _apply_parsed_offset(result) if target == TIMESTAMP else result
    is_literal = isinstance(value.constant, str)
    parser_call = f"parse_by_pattern({value if is_literal else 'time_text'}, {quote_duckdb_text(pattern)})"
    fallback = bind_values(result, parsed=parser_call)
    if is_literal:
        return fallback
    branches = {
        strptime.guard: _from_local_time(
            f"try_strptime(time_text, {quote_duckdb_text(strptime.specifiers)})", target, timezone
        )
        for strptime in find_strptime_formats(section)
    }
    return _choose_parser(value, branches, "time_text IS NOT NULL", fallback)


def _parse_iso_literal(text: str, target: DataType, timezone: str) -> str | None:
    """Return a constant for `text` if it is valid and names no zone, so that a scan can use it to skip rows."""
    parsed = None if target == DATE else parse_iso_timestamp(text)
    if re.match(r"(?i)\W*(epoch|now|today|tomorrow|yesterday)", text) or (parsed and not parsed.has_date):
        raise UnsupportedSqlError(f"the {target} '{text}'")
    if target == DATE and (day_count := parse_iso_date(text)) is not None:
        return f"(DATE '1970-01-01' + CAST({day_count} AS INTEGER))"
    if not parsed or parsed.zone:
        return None
    if target == TIMESTAMP and parsed.offset_us is not None:
        return f"make_timestamptz({parsed.local_us - parsed.offset_us})"
    return _from_local_time(f"make_timestamp({parsed.local_us})", target, timezone)


def _choose_parser(value: TypedSql, branches: dict[str, str], fallback_condition: str, fallback: str) -> str:
    """Return SQL for the first of `branches` whose key, a regular expression, matches the variable `time_text`."""
    cases = "".join(
        f"WHEN regexp_full_match(time_text, {quote_duckdb_text(guard)}) THEN {result} "
        for guard, result in branches.items()
    )
    return bind_values(f"CASE {cases}WHEN {fallback_condition} THEN {fallback} END", time_text=value)


def _from_local_time(local_time_sql: str, target: DataType, timezone: str) -> str:
    return to_instant(local_time_sql, timezone) if target == TIMESTAMP else local_time_sql


def _apply_parsed_offset(default_sql: str) -> str:
    return (
        f"CASE WHEN parsed.offset_us IS NULL THEN {default_sql} "
        "ELSE make_timestamptz(parsed.local_us - parsed.offset_us) END"
    )
