"""Functions that add units of time to dates and timestamps, or count the units between them."""

from sqlglot import exp

from stratagem.sql.translation.bindings import bind_values
from stratagem.sql.translation.functions.datetimes import coerce_time
from stratagem.sql.translation.functions.temporal_arithmetic import (
    DAY_COUNT_TYPES,
    add_micros,
    add_months,
    skip_after_null,
)
from stratagem.sql.translation.intervals import DAY_US, FIELD_MONTHS, SECOND_US, UNIT_MICROS
from stratagem.sql.translation.registry import Call, Translator, register, register_special_form
from stratagem.sql.translation.timezones import to_day_start, to_local_time
from stratagem.sql.translation.values import TypedSql, UnsupportedSqlError
from stratagem.sql.types import DATE, DOUBLE, INTEGER, LONG, TIMESTAMP, TIMESTAMP_NTZ, VOID

_UNIT_MONTHS = {**FIELD_MONTHS, "quarter": 3}
_MONTH_DIFFERENCE = "((year({0}) - year({1})) * 12 + month({0}) - month({1}))"


@register_special_form("timestampadd", "dateadd", "date_add")
def translate_addition(translator: Translator, node: exp.Anonymous) -> TypedSql:
    unit, call = _split_unit(translator, node)
    if unit is None:
        return translate_date_shift(call)
    quantity, value = call.coerce_arguments(LONG, None)
    value = value if value.type == TIMESTAMP_NTZ else coerce_time(call, value, TIMESTAMP)
    quantity, value = skip_after_null(quantity, value)
    if unit in _UNIT_MONTHS:
        return add_months(value, f"CAST({quantity} * {_UNIT_MONTHS[unit]} AS INTEGER)", call.timezone)
    # Units that are smaller than a day are elapsed time, however many there are.
    timezone = call.timezone if UNIT_MICROS[unit] >= DAY_US else "UTC"
    return add_micros(value, f"({quantity} * {UNIT_MICROS[unit]})", timezone)


@register_special_form("timestampdiff", "datediff", "date_diff")
def translate_difference(translator: Translator, node: exp.Anonymous) -> TypedSql:
    unit, call = _split_unit(translator, node)
    values = call.coerce_arguments(None, None)
    if unit is None:
        end_date, start_date = skip_after_null(*(coerce_time(call, value, DATE) for value in values))
        return TypedSql(f"CAST({end_date} - {start_date} AS INTEGER)", INTEGER)
    instants = skip_after_null(*(coerce_time(call, value, TIMESTAMP) for value in values))
    start, end = (to_local_time(instant.sql, call.timezone) for instant in instants)
    if unit in UNIT_MICROS:
        return TypedSql(f"((epoch_us({end}) - epoch_us({start})) // {UNIT_MICROS[unit]})", LONG)
    # As in Java, an incomplete last day is dropped first, and then an incomplete last month.
    start_day, end_day = "CAST(start_time AS DATE)", "CAST(end_time AS DATE)"
    last_day = (
        f"{end_day} + CASE WHEN {end_day} > {start_day} AND CAST(end_time AS TIME) < CAST(start_time AS TIME) THEN -1 "
        f"WHEN {end_day} < {start_day} AND CAST(end_time AS TIME) > CAST(start_time AS TIME) THEN 1 ELSE 0 END"
    )
    months = (
        f"({_MONTH_DIFFERENCE.format('end_day', 'start_time')} * 32 + day(end_day) - day(start_time)) // 32"
    )
    result = bind_values(f"{months} // {_UNIT_MONTHS[unit]}", end_day=last_day)
    return TypedSql(bind_values(result, start_time=start, end_time=end), LONG)


@register("date_sub")
def translate_date_shift(call: Call) -> TypedSql:
    value, day_count = call.coerce_arguments(None, None)
    if day_count.type not in (*DAY_COUNT_TYPES, VOID):
        raise call.reject()
    operator = "-" if call.name == "date_sub" else "+"
    day, day_count = skip_after_null(coerce_time(call, value, DATE), call.cast(day_count, INTEGER))
    return TypedSql(f"({day} {operator} {day_count})", DATE)


@register("add_months")
def translate_add_months(call: Call) -> TypedSql:
    value, month_count = call.coerce_arguments(None, INTEGER)
    day, month_count = skip_after_null(coerce_time(call, value, DATE), month_count)
    return add_months(day, month_count.sql, call.timezone)


@register("months_between")
def translate_months_between(call: Call) -> TypedSql:
    values = call.coerce_arguments(None, None, None, optional_count=1)
    end, start = skip_after_null(*(coerce_time(call, value, TIMESTAMP) for value in values[:2]))
    end_seconds, start_seconds = (
        f"(day({side}_day) * {DAY_US // SECOND_US} + "
        f"(epoch_us({side}_time) - epoch_us({to_day_start(f'{side}_day', call.timezone)})) // {SECOND_US})"
        for side in ("end", "start")
    )
    months = f"CAST({_MONTH_DIFFERENCE.format('end_day', 'start_day')} AS DOUBLE)"
    fractional = f"({months} + CAST({end_seconds} - {start_seconds} AS DOUBLE) / {31 * DAY_US // SECOND_US})"
    if len(values) == 2 or call.get_constant(2, bool):
        fractional = f"floor({fractional} * 1e8 + 0.5) / 1e8"
    is_whole = (
        "day(end_day) = day(start_day) OR (end_day = last_day(end_day) AND start_day = last_day(start_day))"
    )
    days = {f"{side}_day": call.cast(TypedSql(f"{side}_time", TIMESTAMP), DATE) for side in ("end", "start")}
    result = bind_values(f"CASE WHEN {is_whole} THEN {months} ELSE {fractional} END", **days)
    return TypedSql(bind_values(result, end_time=end, start_time=start), DOUBLE)


def _split_unit(translator: Translator, node: exp.Anonymous) -> tuple[str | None, Call]:
    """Return the unit that is the first of three arguments, if any, and a call with the other arguments."""
    name, operands, unit = node.name.lower(), node.expressions, None
    if len(operands) == 3 or name.startswith("timestamp"):
        match operands:
            case [exp.Column(this=exp.Identifier(quoted=False), table="") as column, _, _]:
                unit, operands = column.name.lower(), operands[1:]
        if unit not in _UNIT_MONTHS | UNIT_MICROS:
            raise UnsupportedSqlError(f"`{name}` unless its first argument is a unit, such as `DAY`")
    return unit, Call(name, list(map(translator.translate, operands)), node, translator.timezone)
