"""Functions that take dates and timestamps apart, truncate them, and build them from fields."""

from sqlglot import exp

from stratagem.sql.translation.bindings import bind_values
from stratagem.sql.translation.functions.temporal_arithmetic import skip_after_null
from stratagem.sql.translation.intervals import (
    FIELD_MICROS,
    SECOND_US,
    UNIT_MICROS,
    get_interval_fields,
    is_day_time_interval,
)
from stratagem.sql.translation.registry import Call, Translator, register, register_special_form
from stratagem.sql.translation.temporal_casts import divide_rounding_down
from stratagem.sql.translation.timezones import change_local_time, to_day_start, to_instant, to_local_time
from stratagem.sql.translation.values import TypedSql, UnsupportedSqlError, build_null
from stratagem.sql.types import (
    BYTE,
    DATE,
    INTEGER,
    STRING,
    TIMESTAMP,
    TIMESTAMP_NTZ,
    VOID,
    DataType,
    DecimalType,
)

_SECONDS_TYPE = DecimalType(8, 6)
_DATE_FIELDS = {
    "year": "year({})",
    "quarter": "quarter({})",
    "month": "month({})",
    "weekofyear": "weekofyear({})",
    "day": "day({})",
    "dayofmonth": "day({})",
    "dayofyear": "dayofyear({})",
    "dayofweek": "dayofweek({}) + 1",
    "weekday": "isodow({}) - 1",
}
_EXTRACT_ONLY_DATE_FIELDS = {"yearofweek": "isoyear({})", "dayofweek_iso": "isodow({})"}
_TIME_FIELDS = ("hour", "minute", "second")
_EXTRACT_FIELDS = {
    **dict.fromkeys(("year", "y", "years", "yr", "yrs"), "year"),
    **dict.fromkeys(("quarter", "qtr"), "quarter"),
    **dict.fromkeys(("month", "mon", "mons", "months"), "month"),
    **dict.fromkeys(("week", "w", "weeks"), "weekofyear"),
    **dict.fromkeys(("day", "d", "days"), "day"),
    **dict.fromkeys(("dayofweek", "dow"), "dayofweek"),
    **dict.fromkeys(("dayofweek_iso", "dow_iso"), "dayofweek_iso"),
    **dict.fromkeys(("hour", "h", "hours", "hr", "hrs"), "hour"),
    **dict.fromkeys(("minute", "m", "min", "mins", "minutes"), "minute"),
    **dict.fromkeys(("second", "s", "sec", "seconds", "secs"), "second"),
    "yearofweek": "yearofweek",
    "doy": "dayofyear",
}
_DATE_TRUNCATION_UNITS = {
    **dict.fromkeys(("year", "yyyy", "yy"), "year"),
    **dict.fromkeys(("month", "mon", "mm"), "month"),
    "quarter": "quarter",
    "week": "week",
}


def coerce_time(call: Call, value: TypedSql, target: DataType) -> TypedSql:
    """Return the argument `value` as the temporal type `target`.

    Raises:
        UnsupportedSqlError: It is neither temporal nor text.
    """
    if not value.type.is_temporal and value.type not in (STRING, VOID):
        raise call.reject()
    return call.cast(value, target)


@register(*_DATE_FIELDS, *_TIME_FIELDS)
def translate_field(call: Call) -> TypedSql:
    [value] = call.coerce_arguments(None)
    return _get_field(call, value, call.name)


@register("date_part", "datepart")
def translate_date_part(call: Call) -> TypedSql:
    _, value = call.coerce_arguments(STRING, None)
    return _extract_field(call, value, call.get_constant(0, str))


@register_special_form(exp.Extract)
def translate_extract(translator: Translator, node: exp.Extract) -> TypedSql:
    if not isinstance(node.this, exp.Var):
        raise UnsupportedSqlError("`extract` unless its field is a name")
    value = translator.translate(node.expression)
    return _extract_field(Call("extract", [value], node, translator.timezone), value, node.this.name)


@register("dayname", "monthname")
def translate_field_name(call: Call) -> TypedSql:
    [value] = call.coerce_arguments(None)
    return TypedSql(f"left({call.name}({coerce_time(call, value, DATE)}), 3)", STRING)


@register("last_day")
def translate_last_day(call: Call) -> TypedSql:
    [value] = call.coerce_arguments(None)
    return TypedSql(f"last_day({coerce_time(call, value, DATE)})", DATE)


@register("trunc")
def translate_trunc(call: Call) -> TypedSql:
    value, _ = call.coerce_arguments(None, STRING)
    day = coerce_time(call, value, DATE)
    unit = _DATE_TRUNCATION_UNITS.get(_get_unit(call, 1))
    return TypedSql(_truncate_date(day.sql, unit), DATE) if unit else build_null(DATE)


@register("date_trunc")
def translate_date_trunc(call: Call) -> TypedSql:
    _, value = call.coerce_arguments(STRING, None)
    instant, unit = coerce_time(call, value, TIMESTAMP), _get_unit(call, 0)
    if unit in _DATE_TRUNCATION_UNITS:
        day = _truncate_date(call.cast(instant, DATE).sql, _DATE_TRUNCATION_UNITS[unit])
        return TypedSql(to_day_start(day, call.timezone), TIMESTAMP)
    if not (unit_us := UNIT_MICROS.get("day" if unit == "dd" else unit)):
        return build_null(TIMESTAMP)
    new_time = f"make_timestamp({divide_rounding_down('epoch_us(old_time)', unit_us)} * {unit_us})"
    # Every offset is a whole number of seconds.
    timezone = call.timezone if unit_us > SECOND_US else "UTC"
    return TypedSql(change_local_time(new_time, instant.sql, timezone), TIMESTAMP)


@register("make_date")
def translate_make_date(call: Call) -> TypedSql:
    year, month, day = skip_after_null(*call.coerce_arguments(INTEGER, INTEGER, INTEGER))
    return TypedSql(f"make_date({year}, {month}, {day})", DATE)


@register("make_timestamp", "make_timestamp_ntz")
def translate_make_timestamp(call: Call) -> TypedSql:
    *fields, seconds = skip_after_null(*call.coerce_arguments(*[INTEGER] * 5, DecimalType(16, 6)))
    names = ["new_year", "new_month", "new_day", "new_hour", "new_minute", "new_second"]
    variables = dict(zip(names, [*fields, seconds], strict=True))
    is_complete = " AND ".join(f"{name} IS NOT NULL" for name in names)
    is_valid = "new_hour BETWEEN 0 AND 23 AND new_minute BETWEEN 0 AND 59 AND new_second BETWEEN 0 AND 60"
    time_us = f"CAST((CAST(new_second AS DECIMAL(24,6)) + new_hour * 3600 + new_minute * 60) * {SECOND_US} AS BIGINT)"
    error = call.build_error(
        "The hour must be from 0 to 23, the minute from 0 to 59, and the second from 0 to 60."
    )
    local_time = bind_values(
        f"CASE WHEN NOT ({is_complete}) THEN NULL WHEN {is_valid} "
        f"THEN make_timestamp(epoch_us(make_date(new_year, new_month, new_day)) + {time_us}) ELSE {error} END",
        **variables,
    )
    if call.name == "make_timestamp_ntz":
        return TypedSql(local_time, TIMESTAMP_NTZ)
    return TypedSql(to_instant(local_time, call.timezone), TIMESTAMP)


def _get_unit(call: Call, index: int) -> str:
    if not (unit := call.get_constant(index, str)).isascii():
        raise UnsupportedSqlError(f"the unit `{unit}`")
    return unit.lower()


def _truncate_date(date_sql: str, unit: str) -> str:
    return f"CAST(date_trunc('{unit}', {date_sql}) AS DATE)"


def _get_field(call: Call, value: TypedSql, field: str) -> TypedSql:
    if field in _TIME_FIELDS:
        return TypedSql(f"CAST({field}({_get_local_time(call, value)}) AS INTEGER)", INTEGER)
    template = (_DATE_FIELDS | _EXTRACT_ONLY_DATE_FIELDS)[field]
    return TypedSql(f"CAST({template.format(coerce_time(call, value, DATE))} AS INTEGER)", INTEGER)


def _get_local_time(call: Call, value: TypedSql) -> str:
    if value.type == TIMESTAMP_NTZ:
        return value.sql
    return to_local_time(coerce_time(call, value, TIMESTAMP).sql, call.timezone)


def _extract_field(call: Call, value: TypedSql, field_name: str) -> TypedSql:
    field = _EXTRACT_FIELDS.get(field_name.lower())
    is_interval = is_day_time_interval(value.type)
    if field is None or (is_interval and field not in get_interval_fields(value.type)):
        raise UnsupportedSqlError(f"the field `{field_name}` of {value.type}")
    if field == "second":
        micros = (
            f"{value} % {60 * SECOND_US}" if is_interval else f"microsecond({_get_local_time(call, value)})"
        )
        return TypedSql(f"CAST(CAST({micros} AS DECIMAL(9,0)) * 0.000001 AS DECIMAL(8,6))", _SECONDS_TYPE)
    if not is_interval:
        return _get_field(call, value, field)
    count = f"{value} // {FIELD_MICROS[field]}"
    if field == "day":
        return TypedSql(f"CAST({count} AS INTEGER)", INTEGER)
    return TypedSql(f"CAST({count} % {24 if field == 'hour' else 60} AS TINYINT)", BYTE)
