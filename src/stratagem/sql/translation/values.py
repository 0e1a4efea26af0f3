"""Translated expressions, and DuckDB's spelling of types, literals and run-time errors."""

from dataclasses import dataclass
from typing import Any, Final

from stratagem.sql.translation.intervals import is_day_time_interval, is_year_month_interval
from stratagem.sql.types import (
    BYTE,
    INTEGER,
    LONG,
    SHORT,
    ArrayType,
    DataType,
    DecimalType,
    MapType,
    StructType,
)

NOT_CONSTANT: Final = object()
DATA_ERROR_MARKER = "stratagem data error: "
"""Starts the message of an error that a translated expression raises for a row's value."""

INTEGRAL_BIT_COUNTS = {BYTE: 8, SHORT: 16, INTEGER: 32, LONG: 64}

_DUCKDB_TYPE_NAMES = {
    # DuckDB has no column type for nulls alone.
    "void": "BOOLEAN",
    "boolean": "BOOLEAN",
    "byte": "TINYINT",
    "short": "SMALLINT",
    "integer": "INTEGER",
    "long": "BIGINT",
    "float": "FLOAT",
    "double": "DOUBLE",
    "string": "VARCHAR",
    "binary": "BLOB",
    "date": "DATE",
    "timestamp": "TIMESTAMPTZ",
    "timestamp_ntz": "TIMESTAMP",
}


class UnsupportedSqlError(Exception):
    """The local engine cannot evaluate some SQL exactly as Spark does. The message names the construct."""


@dataclass(frozen=True)
class TypedSql:
    """A DuckDB expression, and the type that Spark gives to the original.

    Attributes:
        sql: Usable as an operand without parentheses. Its DuckDB type is exactly `to_duckdb_type(type)`.
        constant: The Python value of a literal, or `NOT_CONSTANT`.
    """

    sql: str
    type: DataType
    constant: Any = NOT_CONSTANT

    def __str__(self) -> str:
        return self.sql

    @property
    def can_fail(self) -> bool:
        """Whether evaluating the expression raises an error for some rows."""
        return DATA_ERROR_MARKER in self.sql


@dataclass(frozen=True)
class Conversion:
    """DuckDB SQL that converts a value to another type."""

    sql: str
    can_fail: bool = False
    """Whether `sql` is null for some values that are not, which `CAST` turns into an error."""


def to_duckdb_type(data_type: DataType) -> str:
    """Return the DuckDB type that holds values of `data_type`.

    Raises:
        UnsupportedSqlError: There is none, as for a variant.
    """
    match data_type:
        case DecimalType(precision=precision, scale=scale):
            return f"DECIMAL({precision},{scale})"
        case ArrayType(element_type=element_type):
            return f"{to_duckdb_type(element_type)}[]"
        case MapType(key_type=key_type, value_type=value_type):
            return f"MAP({to_duckdb_type(key_type)}, {to_duckdb_type(value_type)})"
        case StructType(names=names) if all(names) and 0 < len(set(map(str.lower, names))) == len(names):
            fields = (f"{quote_duckdb_name(field.name)} {to_duckdb_type(field.type)}" for field in data_type)
            return f"STRUCT({', '.join(fields)})"
    if is_day_time_interval(data_type):
        return "BIGINT"
    if is_year_month_interval(data_type):
        return "INTEGER"
    if data_type.name not in _DUCKDB_TYPE_NAMES:
        raise UnsupportedSqlError(f"the type {data_type}")
    return _DUCKDB_TYPE_NAMES[data_type.name]


def quote_duckdb_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_duckdb_text(text: str) -> str:
    if "\0" in text:
        return f"decode(unhex('{text.encode().hex()}'))"
    return "'" + text.replace("'", "''") + "'"


def build_null(data_type: DataType) -> TypedSql:
    return TypedSql(f"CAST(NULL AS {to_duckdb_type(data_type)})", data_type, None)


def build_error(fragment: str, *message: str | TypedSql) -> str:
    """Return SQL that fails the query when it is evaluated.

    Args:
        fragment: The Spark SQL that fails.
        message: The parts of the explanation. A `TypedSql` part shows the row's value.
    """
    parts = (f"{DATA_ERROR_MARKER}The expression `{fragment}` fails on the data. ", *message)
    texts = (quote_duckdb_text(part) if isinstance(part, str) else part.sql for part in parts)
    return f"error(concat({', '.join(texts)}))"
