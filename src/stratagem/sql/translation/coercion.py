"""Spark's implicit type coercion in ANSI mode."""

from collections.abc import Iterable
from functools import reduce

from stratagem.sql.translation.intervals import find_wider_interval_type
from stratagem.sql.translation.values import TypedSql, UnsupportedSqlError
from stratagem.sql.types import (
    BYTE,
    DATE,
    DOUBLE,
    FLOAT,
    INTEGER,
    LONG,
    SHORT,
    STRING,
    TIMESTAMP,
    TIMESTAMP_NTZ,
    VOID,
    ArrayType,
    DataType,
    DecimalType,
    Field,
    StructType,
)

MAX_PRECISION = 38

_INTEGRAL_PRECISIONS = {BYTE: 3, SHORT: 5, INTEGER: 10, LONG: 20}
_WIDENING_ORDERS = ([BYTE, SHORT, INTEGER, LONG], [DATE, TIMESTAMP_NTZ, TIMESTAMP])


def find_common_type(data_types: Iterable[DataType]) -> DataType:
    """Return the type to which Spark casts values of `data_types` in a `CASE`, a union or a comparison.

    Raises:
        UnsupportedSqlError: There is none.
    """
    return reduce(_find_wider_type, data_types, VOID)


def to_decimal_type(data_type: DataType) -> DecimalType:
    """Return the decimal type that holds every value of an integral or decimal type."""
    return (
        data_type if isinstance(data_type, DecimalType) else DecimalType(_INTEGRAL_PRECISIONS[data_type], 0)
    )


def infer_operand_decimal_type(value: TypedSql) -> DecimalType:
    """Return the type of `value` as an operand beside a decimal. An integer literal has only its own digits."""
    if type(value.constant) is int and value.type != BYTE:
        return DecimalType(len(str(abs(value.constant))), 0)
    return to_decimal_type(value.type)


def can_cast_implicitly(source: DataType, target: DataType) -> bool:
    """Whether a function that takes `target` accepts an argument of type `source`."""
    if source in (target, VOID):
        return True
    if source.is_nested or target.is_nested:
        return False
    return (
        STRING in (source, target)
        or (source.is_numeric and target.is_numeric)
        or (source.is_temporal and target.is_temporal)
    )


def _find_wider_type(left: DataType, right: DataType) -> DataType:
    if right in (left, VOID):
        return left
    if left == VOID:
        return right
    if interval_type := find_wider_interval_type(left, right):
        return interval_type
    for order in _WIDENING_ORDERS:
        if left in order and right in order:
            return max(left, right, key=order.index)
    if left.is_numeric and right.is_numeric:
        if {left, right} & {FLOAT, DOUBLE}:
            return DOUBLE
        first, second = to_decimal_type(left), to_decimal_type(right)
        integer_digits = max(first.precision - first.scale, second.precision - second.scale)
        scale = min(max(first.scale, second.scale), MAX_PRECISION - integer_digits)
        return DecimalType(integer_digits + scale, scale)
    other = right if left == STRING else left
    if STRING in (left, right) and not other.is_nested and not other.name.startswith("interval"):
        return LONG if other.is_integral else DOUBLE if other.is_numeric else other
    match left, right:
        case ArrayType(), ArrayType():
            return ArrayType(_find_wider_type(left.element_type, right.element_type))
        case StructType(), StructType() if left.names == right.names:
            pairs = zip(left, right, strict=True)
            return StructType(Field(a.name, _find_wider_type(a.type, b.type)) for a, b in pairs)
    raise UnsupportedSqlError(f"a combination of {left} and {right}")
