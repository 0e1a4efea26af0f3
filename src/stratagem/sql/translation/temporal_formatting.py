"""SQL that writes dates and timestamps as text."""

from itertools import groupby

from stratagem.sql.datetime_patterns import InvalidPatternError, PatternField, flatten_section, parse_pattern
from stratagem.sql.translation.bindings import bind_values
from stratagem.sql.translation.intervals import SECOND_US
from stratagem.sql.translation.timezones import to_local_time
from stratagem.sql.translation.values import UnsupportedSqlError, quote_duckdb_text

_SPECIFIERS = {
    **dict.fromkeys(("M", "L"), "%-m"),
    **dict.fromkeys(("MM", "LL"), "%m"),
    **dict.fromkeys(("MMM", "LLL"), "%b"),
    **dict.fromkeys(("MMMM", "LLLL"), "%B"),
    **dict.fromkeys(("E", "EE", "EEE"), "%a"),
    "EEEE": "%A",
    "d": "%-d",
    "dd": "%d",
    "D": "%-j",
    "DDD": "%j",
    "a": "%p",
    "H": "%-H",
    "HH": "%H",
    "h": "%-I",
    "hh": "%I",
    "m": "%-M",
    "mm": "%M",
    "s": "%-S",
    "ss": "%S",
}
_NUMBERS = {
    "D": "dayofyear(local_time)",
    "K": "hour(local_time) % 12",
    "k": "(hour(local_time) + 23) % 24 + 1",
    "Q": "quarter(local_time)",
    "q": "quarter(local_time)",
}


def format_iso_text(local_time_sql: str) -> str:
    """Return SQL for Spark's cast to text of a `DATE` or a `TIMESTAMP`."""
    text = "CAST(local_time AS VARCHAR)"
    other_year = rf"{_format_year(4)} || regexp_replace(replace({text}, ' (BC)', ''), '^\d+', '')"
    return bind_values(
        f"CASE WHEN year(local_time) BETWEEN 1 AND 9999 THEN {text} ELSE {other_year} END",
        local_time=local_time_sql,
    )


def format_by_pattern(instant_sql: str, pattern: str, timezone: str) -> str:
    """Return SQL that writes a `TIMESTAMPTZ` by the datetime `pattern`.

    Raises:
        UnsupportedSqlError: `pattern` is invalid, or has a field such as an era or a zone's name.
    """
    try:
        items = list(flatten_section(parse_pattern(pattern, "formatting")))
    except InvalidPatternError as error:
        raise UnsupportedSqlError(f"the datetime pattern `{pattern}`, in which {error}") from None
    if not items or "''" in pattern or "\0" in pattern:
        raise UnsupportedSqlError(f"the datetime pattern `{pattern}`")
    parts = []
    for is_native, group in groupby(items, lambda item: isinstance(item, str) or str(item) in _SPECIFIERS):
        if is_native:
            specifiers = (
                item.replace("%", "%%") if isinstance(item, str) else _SPECIFIERS[str(item)] for item in group
            )
            parts.append(f"strftime(local_time, {quote_duckdb_text(''.join(specifiers))})")
        else:
            parts += [_format_field(item) for item in group if isinstance(item, PatternField)]
    text = bind_values(" || ".join(parts), local_time=to_local_time("instant", timezone))
    return bind_values(text, instant=instant_sql)


def _format_field(field: PatternField) -> str:
    if field.letter == "y":
        return _format_year(field.count)
    if field.letter == "S":
        return f"rpad(strftime(local_time, '%f'), {field.count}, '0')"
    if field.letter in _NUMBERS and field.count <= 2:
        return f"printf('%0{field.count}d', {_NUMBERS[field.letter]})"
    if field.letter in "Qq" and field.count == 3:
        return "('Q' || quarter(local_time))"
    if field.letter in "XxZ" and field.count <= 3:
        return _format_offset(field)
    raise UnsupportedSqlError(f"the field `{field}` in a datetime pattern")


def _format_year(letter_count: int) -> str:
    if letter_count == 2:
        return "printf('%02d', abs(year(local_time)) % 100)"
    plus = f"WHEN year(local_time) >= {10**letter_count} THEN '+' " if letter_count >= 4 else ""
    sign = f"CASE WHEN year(local_time) < 0 THEN '-' {plus}ELSE '' END"
    return f"({sign} || printf('%0{letter_count}d', abs(year(local_time))))"


def _format_offset(field: PatternField) -> str:
    separator = ":" if field.count == 3 and field.letter != "Z" else ""
    minutes = f"printf('{separator}%02d', abs(offset_minutes) % 60)"
    if field.count == 1 and field.letter != "Z":
        minutes = f"CASE WHEN offset_minutes % 60 = 0 THEN '' ELSE {minutes} END"
    sign = "CASE WHEN offset_minutes < 0 THEN '-' ELSE '+' END"
    text = f"{sign} || printf('%02d', abs(offset_minutes) // 60) || {minutes}"
    if field.letter == "X":
        text = f"CASE WHEN offset_minutes = 0 THEN 'Z' ELSE {text} END"
    return bind_values(text, offset_minutes=f"(epoch_us(local_time) - epoch_us(instant)) // {60 * SECOND_US}")
