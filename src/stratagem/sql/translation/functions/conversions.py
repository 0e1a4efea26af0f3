"""Functions that are named after a type, and cast to it."""

from stratagem.sql.translation.casts import cast_value
from stratagem.sql.translation.registry import Call, register
from stratagem.sql.translation.values import TypedSql
from stratagem.sql.types import (
    BINARY,
    BOOLEAN,
    BYTE,
    DATE,
    DOUBLE,
    FLOAT,
    INTEGER,
    LONG,
    SHORT,
    STRING,
    TIMESTAMP,
    DecimalType,
)

_TYPES_BY_FUNCTION = {
    data_type.to_sql(): data_type
    for data_type in (BOOLEAN, BYTE, SHORT, INTEGER, LONG, FLOAT, DOUBLE, STRING, BINARY, DATE, TIMESTAMP)
} | {"decimal": DecimalType(10, 0)}


@register(*_TYPES_BY_FUNCTION)
def translate_conversion(call: Call) -> TypedSql:
    [value] = call.coerce_arguments(None)
    return cast_value(value, _TYPES_BY_FUNCTION[call.name], call.timezone, call.fragment)
