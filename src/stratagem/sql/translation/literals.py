"""Literals, with the types that Spark gives them."""

import re
from decimal import Decimal
from math import isfinite

from sqlglot import exp

from stratagem.errors import InputError
from stratagem.sql.translation.values import (
    INTEGRAL_BIT_COUNTS,
    TypedSql,
    UnsupportedSqlError,
    build_null,
    quote_duckdb_text,
    to_duckdb_type,
)
from stratagem.sql.types import (
    BINARY,
    BOOLEAN,
    BYTE,
    DOUBLE,
    FLOAT,
    INTEGER,
    LONG,
    SHORT,
    STRING,
    VOID,
    DataType,
    DecimalType,
)

_NUMBER = re.compile(
    r"(?P<number>-?(?:\d{1,400}(?P<fraction>\.\d*)?)(?P<exponent>E[+-]?\d{1,4})?)(?P<suffix>[LSYDF]|BD|)",
    re.ASCII,
)
_TYPES_BY_SUFFIX = {"L": LONG, "S": SHORT, "Y": BYTE, "D": DOUBLE, "F": FLOAT}
_MAX_FLOAT = 3.4028234663852886e38


def translate_literal(node: exp.Expr) -> TypedSql | None:
    """Return the translation of `node` if it is a literal, and otherwise None.

    Raises:
        InputError: A number is outside the range of its type.
    """
    match node:
        case exp.Null():
            return build_null(VOID)
        case exp.Boolean():
            return TypedSql(str(node.this).lower(), BOOLEAN, node.this)
        case exp.HexString():
            return TypedSql(f"unhex({quote_duckdb_text(node.name)})", BINARY)
        case exp.RawString() | exp.Literal(is_string=True):
            return TypedSql(f"CAST({quote_duckdb_text(node.name)} AS VARCHAR)", STRING, node.name)
        case exp.Literal():
            return _translate_number(node.name)
        case exp.Neg(this=exp.Literal(is_string=False) as number):
            return _translate_number(f"-{number.name}")
    return None


def format_number(value: float | Decimal | str, data_type: DataType) -> str:
    """Return DuckDB SQL for `value`, which `data_type` must be able to hold."""
    text = f"{value:f}" if isinstance(value, Decimal) else value
    return f"CAST('{text}' AS {to_duckdb_type(data_type)})"


def is_in_range(value: int, data_type: DataType) -> bool:
    """Whether the integral type `data_type` can hold `value`."""
    return (value if value >= 0 else ~value).bit_length() < INTEGRAL_BIT_COUNTS[data_type]


def _translate_number(text: str) -> TypedSql:
    if not (match := _NUMBER.fullmatch(text.upper())):
        raise UnsupportedSqlError(f"the number {text}")
    number, suffix, is_integer = (
        match["number"],
        match["suffix"],
        not (match["fraction"] or match["exponent"]),
    )
    data_type = _TYPES_BY_SUFFIX.get(suffix)
    if not suffix and match["exponent"]:
        data_type = DOUBLE
    elif not suffix and is_integer:
        data_type = next((item for item in (INTEGER, LONG) if is_in_range(int(number), item)), None)
    if data_type is None:
        return _translate_decimal(Decimal(number))
    if data_type.is_floating:
        value = float(number)
        if isfinite(value) and (data_type == DOUBLE or abs(value) <= _MAX_FLOAT):
            # Java parses `-0.0` as written, and a float's text without rounding it to a double first.
            return TypedSql(format_number(number, data_type), data_type, value)
    elif is_integer and is_in_range(int(number), data_type):
        return TypedSql(format_number(int(number), data_type), data_type, int(number))
    raise InputError(f"`{text}` is not a valid {data_type} literal. Correct it, or change its suffix.")


def _translate_decimal(value: Decimal) -> TypedSql:
    _, digits, exponent = value.as_tuple()
    scale = max(-int(exponent), 0)
    precision = max(len(digits) + max(int(exponent), 0), scale)
    if precision > 38 or (not value and int(exponent) > 0):
        raise UnsupportedSqlError(f"the number {value}")
    data_type = DecimalType(precision, scale)
    value = value or value.copy_abs()
    return TypedSql(format_number(value, data_type), data_type, value)
