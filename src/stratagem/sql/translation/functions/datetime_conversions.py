"""Functions that convert dates and timestamps from and to text, numbers and other zones."""

from stratagem.sql.translation.bindings import bind_values
from stratagem.sql.translation.casts import cast_value
from stratagem.sql.translation.functions.datetimes import coerce_time
from stratagem.sql.translation.intervals import SECOND_US
from stratagem.sql.translation.registry import Call, register
from stratagem.sql.translation.temporal_casts import divide_rounding_down
from stratagem.sql.translation.temporal_formatting import format_by_pattern
from stratagem.sql.translation.temporal_parsing import parse_formatted_text
from stratagem.sql.translation.timezones import (
    add_micros_to_instant,
    resolve_zone_id,
    to_instant,
    to_local_time,
)
from stratagem.sql.translation.values import TypedSql, UnsupportedSqlError
from stratagem.sql.types import (
    DATE,
    INTEGER,
    LONG,
    STRING,
    TIMESTAMP,
    TIMESTAMP_NTZ,
    VOID,
    DataType,
    DecimalType,
)

_DEFAULT_PATTERN = "yyyy-MM-dd HH:mm:ss"
_EPOCH_UNIT_MICROS = {"seconds": SECOND_US, "millis": 1000, "micros": 1}
_RESULT_TYPES = {
    "to_date": DATE,
    "try_to_date": DATE,
    "to_timestamp": TIMESTAMP,
    "try_to_timestamp": TIMESTAMP,
    "to_timestamp_ltz": TIMESTAMP,
    "to_timestamp_ntz": TIMESTAMP_NTZ,
}


@register(*_RESULT_TYPES)
def translate_to_time(call: Call) -> TypedSql:
    value, *pattern = call.coerce_arguments(None, STRING, optional_count=1)
    target = _RESULT_TYPES[call.name]
    if pattern:
        parsed = _parse_text(call, value, call.get_constant(1, str), TIMESTAMP if target == DATE else target)
        return call.cast(parsed, target)
    if not (
        value.type.is_temporal
        or value.type in (STRING, VOID)
        or (value.type.is_numeric and call.name.endswith("timestamp"))
    ):
        raise call.reject()
    return (
        cast_value(value, target, call.timezone, None)
        if call.name.startswith("try_")
        else call.cast(value, target)
    )


@register("unix_timestamp", "to_unix_timestamp")
def translate_unix_timestamp(call: Call) -> TypedSql:
    value, *pattern = call.coerce_arguments(None, STRING, optional_count=1)
    if value.type.is_temporal and not pattern:
        value = call.cast(value, TIMESTAMP) if value.type == DATE else value
    else:
        value = _parse_text(
            call, value, call.get_constant(1, str) if pattern else _DEFAULT_PATTERN, TIMESTAMP
        )
    # Unlike `unix_seconds`, this rounds towards zero.
    return TypedSql(f"(epoch_us({value}) // {SECOND_US})", LONG)


@register("date_format")
def translate_date_format(call: Call) -> TypedSql:
    value, _ = call.coerce_arguments(None, STRING)
    instant = coerce_time(call, value, TIMESTAMP)
    return TypedSql(format_by_pattern(instant.sql, call.get_constant(1, str), call.timezone), STRING)


@register("from_unixtime")
def translate_from_unixtime(call: Call) -> TypedSql:
    seconds, *has_pattern = call.coerce_arguments(LONG, STRING, optional_count=1)
    pattern = call.get_constant(1, str) if has_pattern else _DEFAULT_PATTERN
    return TypedSql(format_by_pattern(call.cast(seconds, TIMESTAMP).sql, pattern, call.timezone), STRING)


@register(*(f"timestamp_{unit}" for unit in _EPOCH_UNIT_MICROS))
def translate_from_epoch(call: Call) -> TypedSql:
    [value] = call.coerce_arguments(None)
    unit_us = _EPOCH_UNIT_MICROS[call.name.removeprefix("timestamp_")]
    if value.type.is_integral or value.type == VOID:
        return TypedSql(f"make_timestamptz({call.cast(value, LONG)} * {unit_us})", TIMESTAMP)
    if unit_us == SECOND_US and value.type.is_floating:
        micros = "CASE WHEN isfinite(seconds) THEN CAST(trunc(CAST(seconds AS DOUBLE) * 1e6) AS BIGINT) END"
        return TypedSql(f"make_timestamptz({bind_values(micros, seconds=value)})", TIMESTAMP)
    if unit_us == SECOND_US and isinstance(value.type, DecimalType) and value.type.scale <= 6:
        return call.cast(value, TIMESTAMP)
    raise call.reject()


@register(*(f"unix_{unit}" for unit in _EPOCH_UNIT_MICROS))
def translate_to_epoch(call: Call) -> TypedSql:
    [value] = call.coerce_arguments(None)
    if value.type not in (TIMESTAMP, TIMESTAMP_NTZ, VOID):
        raise call.reject()
    micros = f"epoch_us({call.cast(value, TIMESTAMP) if value.type == VOID else value})"
    unit_us = _EPOCH_UNIT_MICROS[call.name.removeprefix("unix_")]
    return TypedSql(micros if unit_us == 1 else divide_rounding_down(micros, unit_us), LONG)


@register("unix_date")
def translate_unix_date(call: Call) -> TypedSql:
    [value] = call.coerce_arguments(None)
    if value.type not in (DATE, VOID):
        raise call.reject()
    return TypedSql(f"CAST({call.cast(value, DATE)} - DATE '1970-01-01' AS INTEGER)", INTEGER)


@register("date_from_unix_date")
def translate_date_from_unix_date(call: Call) -> TypedSql:
    [day_count] = call.coerce_arguments(INTEGER)
    return TypedSql(f"(DATE '1970-01-01' + {day_count})", DATE)


@register("from_utc_timestamp", "to_utc_timestamp")
def translate_zone_shift(call: Call) -> TypedSql:
    value, _ = call.coerce_arguments(None, STRING)
    instant, zone_id = coerce_time(call, value, TIMESTAMP).sql, call.get_constant(1, str)
    is_from_utc = call.name == "from_utc_timestamp"
    match resolve_zone_id(zone_id):
        case int(offset_us):
            return TypedSql(
                add_micros_to_instant(instant, f"({offset_us if is_from_utc else -offset_us})"), TIMESTAMP
            )
        case str(zone):
            source_zone, target_zone = (zone, "UTC") if is_from_utc else ("UTC", zone)
            return TypedSql(to_instant(to_local_time(instant, source_zone), target_zone), TIMESTAMP)
    raise UnsupportedSqlError(f"the time zone `{zone_id}`")


def _parse_text(call: Call, value: TypedSql, pattern: str, target: DataType) -> TypedSql:
    if value.type != STRING:
        raise call.reject()
    if call.name.startswith("try_"):
        return TypedSql(parse_formatted_text(value, pattern, target, call.timezone), target)
    text = TypedSql("time_text", STRING)
    error = call.build_error(
        "The text '",
        text,
        f"' does not match `{pattern}`. Correct it, or use `try_to_timestamp` to get null.",
    )
    parsed = parse_formatted_text(text, pattern, target, call.timezone)
    result = f"coalesce({parsed}, CASE WHEN time_text IS NOT NULL THEN {error} END)"
    return TypedSql(bind_values(result, time_text=value), target)
