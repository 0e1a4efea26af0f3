"""`CAST` and `TRY_CAST`."""

from functools import partial

from stratagem.sql.translation.evaluation import require_result, share_values
from stratagem.sql.translation.nested_casts import convert_nested
from stratagem.sql.translation.numeric_casts import (
    convert_number,
    convert_number_to_text,
    fold_literal,
    parse_text,
)
from stratagem.sql.translation.temporal_casts import convert_temporal, is_temporal_or_interval
from stratagem.sql.translation.values import (
    Conversion,
    TypedSql,
    UnsupportedSqlError,
    build_error,
    build_null,
)
from stratagem.sql.types import BINARY, STRING, VOID, DataType, DecimalType


def cast_value(value: TypedSql, target: DataType, timezone: str, fragment: str | None) -> TypedSql:
    """Return `value` as `target`.

    Args:
        timezone: The zone in which instants convert to and from dates, local times and text.
        fragment: The SQL to quote if a value cannot be converted. With None, that value gives null.

    Raises:
        UnsupportedSqlError: The pair of types is not on the allowlist.
    """
    if value.constant is None or value.type == VOID:
        return build_null(target)
    if value.type == target:
        # The result is no longer a literal, which matters for the precision of decimal arithmetic.
        return TypedSql(value.sql, target) if target.is_integral else value
    if sql := fold_literal(value, target):
        return TypedSql(sql, target)

    def build_cast(operand: TypedSql) -> str:
        conversion = _convert(operand, target, timezone, fragment)
        if not conversion.can_fail or fragment is None:
            return conversion.sql
        error = build_error(
            fragment,
            "The value '",
            operand,
            f"' of the type {value.type} cannot be cast to {target}. Correct it, or use `try_cast` to get null.",
        )
        if value.type.is_floating and isinstance(target, DecimalType):
            # Spark casts NaN and infinity to null.
            error = f"CASE WHEN isfinite({operand}) THEN {error} END"
        return require_result(conversion.sql, [operand], error)

    if (sql := build_cast(value)).count(value.sql) > 1:
        sql = share_values([value], build_cast)
    return TypedSql(sql, target)


def _convert(value: TypedSql, target: DataType, timezone: str, fragment: str | None) -> Conversion:
    if value.type.is_nested or target.is_nested or BINARY in (value.type, target):
        conversion = convert_nested(value, target, partial(cast_value, timezone=timezone, fragment=fragment))
    elif is_temporal_or_interval(value.type) or is_temporal_or_interval(target):
        conversion = convert_temporal(value, target, timezone)
    elif value.type == STRING:
        conversion = parse_text(value, target)
    elif target == STRING:
        conversion = convert_number_to_text(value)
    else:
        conversion = convert_number(value, target)
    if conversion is None:
        raise UnsupportedSqlError(f"a cast from {value.type} to {target}")
    return conversion
