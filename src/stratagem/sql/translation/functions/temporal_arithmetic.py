"""Arithmetic on dates, timestamps and intervals."""

from sqlglot import exp

from stratagem.sql.translation.bindings import bind_values
from stratagem.sql.translation.intervals import (
    CALENDAR_INTERVAL,
    DAY_INTERVAL,
    DAY_TIME_INTERVAL,
    DAY_US,
    UNIT_MICROS,
    evaluate_interval_literal,
    find_wider_interval_type,
    is_day_time_interval,
    is_year_month_interval,
)
from stratagem.sql.translation.registry import Call, Translator, register, register_special_form
from stratagem.sql.translation.syntax import format_fragment
from stratagem.sql.translation.timezones import add_micros_to_instant, change_local_time, to_local_time
from stratagem.sql.translation.values import TypedSql, UnsupportedSqlError, to_duckdb_type
from stratagem.sql.types import BYTE, DATE, INTEGER, LONG, SHORT, STRING, TIMESTAMP, TIMESTAMP_NTZ, DataType

DAY_COUNT_TYPES = (BYTE, SHORT, INTEGER)
"""The types of number that can be added to a date."""


def translate_temporal_arithmetic(call: Call) -> TypedSql:
    """Translate a call of an arithmetic operator that has a temporal or an interval operand."""
    result = None
    match call.name, call.arguments:
        case "+" | "-", [left, right]:
            result = _translate_sum(call, left, right)
        case "*" | "/" | "div", [left, right]:
            result = _translate_product(call, left, right)
        case "negative" | "positive" | "abs", [value] if _is_single_number(value.type):
            function = {"negative": "-", "positive": "+", "abs": "abs"}[call.name]
            result = TypedSql(f"({function}({value}))", value.type)
    if result is None:
        raise call.reject()
    return result


def skip_after_null(*operands: TypedSql) -> list[TypedSql]:
    """Return `operands` such that, as in Spark, each raises no error for a row in which an earlier one is null."""
    guarded: list[TypedSql] = []
    for operand in operands:
        condition = " AND ".join(f"{earlier} IS NOT NULL" for earlier in guarded)
        sql = f"CASE WHEN {condition} THEN {operand} END" if condition and operand.can_fail else operand.sql
        guarded.append(TypedSql(sql, operand.type))
    return guarded


def add_months(value: TypedSql, months_sql: str, timezone: str) -> TypedSql:
    """Return a date or a timestamp plus an `INTEGER` number of months. A day that the month lacks becomes its last."""
    if value.type == DATE:
        return TypedSql(f"CAST({value} + to_months({months_sql}) AS DATE)", DATE)
    if value.type == TIMESTAMP_NTZ:
        return TypedSql(f"({value} + to_months({months_sql}))", TIMESTAMP_NTZ)
    result = change_local_time("old_time + to_months(month_count)", "instant", timezone)
    return TypedSql(bind_values(result, instant=value, month_count=months_sql), TIMESTAMP)


def add_micros(value: TypedSql, micros_sql: str, timezone: str) -> TypedSql:
    """Return a timestamp plus a `BIGINT` of microseconds. Whole days are calendar days; the rest is elapsed time."""
    if value.type == TIMESTAMP_NTZ:
        return TypedSql(f"make_timestamp(epoch_us({value}) + {micros_sql})", TIMESTAMP_NTZ)
    if timezone == "UTC":
        return TypedSql(add_micros_to_instant(value.sql, micros_sql), TIMESTAMP)
    shifted = _add_days("instant", f"micros // {DAY_US}", timezone)
    shifted = f"CASE WHEN abs(micros) < {DAY_US} THEN instant ELSE {shifted} END"
    result = add_micros_to_instant(shifted, f"micros % {DAY_US}")
    return TypedSql(bind_values(result, instant=value, micros=micros_sql), TIMESTAMP)


@register_special_form(exp.Interval)
def translate_interval_literal(_translator: Translator, node: exp.Interval) -> TypedSql:
    if not (literal := evaluate_interval_literal(node)):
        raise UnsupportedSqlError(f"`{format_fragment(node)}`")
    value, data_type = literal
    return TypedSql(f"CAST({value} AS {to_duckdb_type(data_type)})", data_type)


@register("make_interval")
def translate_make_interval(call: Call) -> TypedSql:
    parent = call.node.parent
    while isinstance(parent, exp.Paren):
        parent = parent.parent
    if not isinstance(parent, exp.Add | exp.Sub):
        raise UnsupportedSqlError("`make_interval` unless it is added to or subtracted from a time")
    if len(call.arguments) > 7 or not all(value.type.is_integral for value in call.arguments):
        raise call.reject()
    names = ["year", "month", "week", "day", "hour", "minute", "second"]
    counts = skip_after_null(*(call.cast(value, INTEGER) for value in call.arguments))
    values = [*map(str, counts), *["0"] * (7 - len(counts))]
    micros = " + ".join(f"CAST({name}_count AS BIGINT) * {UNIT_MICROS[name]}" for name in names[4:])
    fields = (
        f"months := year_count * 12 + month_count, days := week_count * 7 + day_count, micros := {micros}"
    )
    variables = {f"{name}_count": value for name, value in zip(names, values, strict=True)}
    is_complete = " AND ".join(f"{name} IS NOT NULL" for name in variables)
    return TypedSql(
        bind_values(f"CASE WHEN {is_complete} THEN struct_pack({fields}) END", **variables), CALENDAR_INTERVAL
    )


def _translate_sum(call: Call, left: TypedSql, right: TypedSql) -> TypedSql | None:
    operator = call.name
    if interval_type := find_wider_interval_type(left.type, right.type):
        left, right = skip_after_null(left, right)
        return TypedSql(f"({left} {operator} {right})", interval_type)
    if operator == "-" and all(value.type.is_temporal or value.type == STRING for value in (left, right)):
        return _subtract_times(call, left, right)
    if operator == "+" and not left.type.is_temporal:
        left, right = right, left
    if not left.type.is_temporal:
        return None
    left, right = skip_after_null(left, right)
    amount = f"({operator} {right})"
    if left.type == DATE and right.type in DAY_COUNT_TYPES:
        return TypedSql(f"({left} {operator} CAST({right} AS INTEGER))", DATE)
    if left.type == DATE and right.type == DAY_INTERVAL:
        return TypedSql(f"({left} + CAST({amount} // {DAY_US} AS INTEGER))", DATE)
    if is_year_month_interval(right.type):
        return add_months(left, amount, call.timezone)
    if is_day_time_interval(right.type):
        return add_micros(call.cast(left, TIMESTAMP) if left.type == DATE else left, amount, call.timezone)
    return _add_calendar_interval(call, left, right) if right.type == CALENDAR_INTERVAL else None


def _add_calendar_interval(call: Call, value: TypedSql, interval: TypedSql) -> TypedSql:
    months, days, micros = (f"({call.name} addend.{field})" for field in ("months", "days", "micros"))
    shifted = add_months(TypedSql("augend", value.type), months, call.timezone)
    shifted_sql = f"CASE WHEN addend.months = 0 THEN augend ELSE {shifted} END"
    if value.type == DATE:
        error = call.build_error(
            "Hours, minutes and seconds cannot be added to a date. Cast it to a timestamp."
        )
        result = f"CASE WHEN addend.micros <> 0 AND augend IS NOT NULL THEN {error} ELSE {shifted_sql} + {days} END"
    elif value.type == TIMESTAMP_NTZ:
        result = f"make_timestamp(epoch_us({shifted_sql}) + CAST({days} AS BIGINT) * {DAY_US} + {micros})"
    else:
        result = add_micros_to_instant(_add_days(shifted_sql, days, call.timezone), micros)
    return TypedSql(bind_values(result, augend=value, addend=interval), value.type)


def _add_days(instant_sql: str, days_sql: str, timezone: str) -> str:
    new_time = f"make_timestamp(epoch_us(old_time) + CAST({days_sql} AS BIGINT) * {DAY_US})"
    return change_local_time(new_time, instant_sql, timezone)


def _subtract_times(call: Call, left: TypedSql, right: TypedSql) -> TypedSql | None:
    """Return the difference between the local times, which ignores clock changes, or between the dates."""
    types = {left.type, right.type}
    common_type = next(data_type for data_type in (TIMESTAMP, TIMESTAMP_NTZ, DATE) if data_type in types)
    end, start = map(str, skip_after_null(call.cast(left, common_type), call.cast(right, common_type)))
    if common_type == DATE:
        return TypedSql(f"(({end} - {start}) * {DAY_US})", DAY_INTERVAL)
    if common_type == TIMESTAMP:
        end, start = to_local_time(end, call.timezone), to_local_time(start, call.timezone)
    return TypedSql(f"(epoch_us({end}) - epoch_us({start}))", DAY_TIME_INTERVAL)


def _translate_product(call: Call, left: TypedSql, right: TypedSql) -> TypedSql | None:
    error = call.build_error("Division by zero.")
    divisor = f"CASE WHEN divisor = 0 AND dividend IS NOT NULL THEN {error} ELSE divisor END"
    if call.name == "div":
        if not find_wider_interval_type(left.type, right.type):
            return None
        return TypedSql(
            bind_values(f"CAST(dividend AS BIGINT) // {divisor}", dividend=left, divisor=right), LONG
        )
    if call.name == "*" and left.type.is_integral:
        left, right = right, left
    if not _is_single_number(left.type) or not right.type.is_integral:
        return None
    result_type = DAY_TIME_INTERVAL if is_day_time_interval(left.type) else DataType("interval year to month")
    if call.name == "*":
        result = f"CAST({left} AS BIGINT) * {right}"
    else:
        # Rounds half away from zero.
        result = bind_values(
            f"(2 * dividend + sign(dividend) * abs(divisor)) // (2 * {divisor})",
            dividend=f"CAST({left} AS HUGEINT)",
            divisor=f"CAST({right} AS HUGEINT)",
        )
    return TypedSql(f"CAST({result} AS {to_duckdb_type(result_type)})", result_type)


def _is_single_number(data_type: DataType) -> bool:
    """Return whether `data_type` is an interval that is held as one integer."""
    return is_day_time_interval(data_type) or is_year_month_interval(data_type)
