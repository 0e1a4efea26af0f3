"""Casts from and to dates, timestamps and intervals."""

from stratagem.sql.translation.bindings import bind_values
from stratagem.sql.translation.intervals import (
    FIELD_MICROS,
    FIELD_MONTHS,
    SECOND_US,
    find_wider_interval_type,
    get_interval_fields,
)
from stratagem.sql.translation.temporal_formatting import format_iso_text
from stratagem.sql.translation.temporal_parsing import parse_iso_text
from stratagem.sql.translation.timezones import to_day_start, to_instant, to_local_time
from stratagem.sql.translation.values import Conversion, TypedSql, to_duckdb_type
from stratagem.sql.types import DATE, LONG, STRING, TIMESTAMP, DataType, DecimalType


def is_temporal_or_interval(data_type: DataType) -> bool:
    return data_type.is_temporal or data_type.name.startswith("interval")


def convert_temporal(value: TypedSql, target: DataType, timezone: str) -> Conversion | None:
    """Return the conversion of `value` to `target`, or None if the pair of types is not on the allowlist."""
    source = value.type
    if source == STRING and target.is_temporal:
        return parse_iso_text(value, target, timezone)
    if source.is_numeric and target == TIMESTAMP:
        return _convert_seconds_to_timestamp(value)
    if source == TIMESTAMP and target.is_numeric:
        return _convert_timestamp_to_seconds(value, target)
    if source.name.startswith("interval "):
        return _convert_interval(value, target)
    if not source.is_temporal:
        return None
    local_time = to_local_time(value.sql, timezone) if source == TIMESTAMP else value.sql
    if target == STRING:
        return Conversion(format_iso_text(local_time))
    if target == TIMESTAMP:
        return Conversion((to_day_start if source == DATE else to_instant)(local_time, timezone))
    return Conversion(f"CAST({local_time} AS {to_duckdb_type(target)})") if target.is_temporal else None


def _convert_seconds_to_timestamp(value: TypedSql) -> Conversion | None:
    """Return the conversion of a number of seconds since the epoch, which fails for NaN and infinity."""
    if value.type.is_integral:
        return Conversion(f"make_timestamptz(CAST({value} AS BIGINT) * {SECOND_US})")
    if value.type.is_floating:
        return Conversion(f"make_timestamptz(TRY_CAST(trunc(CAST({value} AS DOUBLE) * 1e6) AS BIGINT))", True)
    # With more digits, the product could overflow DuckDB's widest decimal.
    if isinstance(value.type, DecimalType) and value.type.precision <= 31:
        product = f"CAST({value} AS DECIMAL(38,{value.type.scale})) * {SECOND_US}"
        return Conversion(f"make_timestamptz(CAST(trunc({product}) AS BIGINT))")
    return None


def divide_rounding_down(dividend_sql: str, divisor: int) -> str:
    """Return SQL for the floor of a `BIGINT` over a positive `divisor`. DuckDB's `//` rounds towards zero."""
    return bind_values(
        f"dividend // {divisor} - CAST(dividend % {divisor} < 0 AS BIGINT)", dividend=dividend_sql
    )


def _convert_timestamp_to_seconds(value: TypedSql, target: DataType) -> Conversion:
    target_name, seconds = to_duckdb_type(target), f"CAST(epoch_us({value}) AS DOUBLE) / 1e6"
    if target.is_integral:
        whole_seconds = divide_rounding_down(f"epoch_us({value})", SECOND_US)
        return Conversion(f"TRY_CAST({whole_seconds} AS {target_name})", target != LONG)
    if target.is_floating:
        return Conversion(f"CAST({seconds} AS {target_name})")
    return Conversion(f"TRY_CAST(CAST(epoch_us({value}) AS DECIMAL(19,0)) * 0.000001 AS {target_name})", True)


def _convert_interval(value: TypedSql, target: DataType) -> Conversion | None:
    sizes = FIELD_MONTHS | FIELD_MICROS
    if target.is_integral:
        count = f"{value} // {sizes[get_interval_fields(value.type)[-1]]}"
        return Conversion(f"TRY_CAST({count} AS {to_duckdb_type(target)})", target != LONG)
    if find_wider_interval_type(value.type, target) == target:
        return Conversion(value.sql)
    return None
