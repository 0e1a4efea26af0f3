"""How a local table's columns are named and typed inside DuckDB."""

from collections.abc import Sequence

import pyarrow as pa

from stratagem.sql.arrow_types import to_arrow_type
from stratagem.sql.translation.values import UnsupportedSqlError
from stratagem.sql.types import BOOLEAN, LONG, VOID, ArrayType, DataType, Field, MapType, StructType


def to_physical_type(data_type: DataType) -> DataType:
    """Return `data_type` with `boolean` for `void`, and a count of microseconds for a day-time interval."""
    match data_type:
        case ArrayType():
            return ArrayType(to_physical_type(data_type.element_type))
        case MapType():
            return MapType(to_physical_type(data_type.key_type), to_physical_type(data_type.value_type))
        case StructType():
            return StructType(Field(item.name, to_physical_type(item.type)) for item in data_type)
    return BOOLEAN if data_type == VOID else LONG if data_type.is_day_time_interval else data_type


def to_physical_schema(schema: StructType) -> pa.Schema:
    """Return the Arrow schema of a view for `schema`, which has positional names and physical types.

    Raises:
        UnsupportedSqlError: Arrow has no type for a column.
    """
    try:
        return pa.schema(
            (f"c{index}", to_arrow_type(to_physical_type(item.type))) for index, item in enumerate(schema)
        )
    except TypeError:
        raise UnsupportedSqlError(f"a table of type {schema}") from None


def format_select(expressions: Sequence[str]) -> str:
    """Return a `SELECT` clause that names `expressions` by position. With none, it selects one unused column."""
    return "SELECT " + (", ".join(f"{sql} AS c{index}" for index, sql in enumerate(expressions)) or "NULL")
