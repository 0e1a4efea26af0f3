"""Turns users' SQL into checked columns of a table, on either engine."""

from collections.abc import Iterable
from typing import Any

from stratagem.engine.table import Table
from stratagem.errors import InputError
from stratagem.sql import functions as F
from stratagem.sql.column import Column, ColumnLike
from stratagem.sql.types import BOOLEAN, DataType, MapType


def parse_expression(sql: str, columns: Iterable[str]) -> Column:
    """Return `sql` as a column. A bare name in `columns`, even `Unit Price` or `a-b`, means that column."""
    return F.col(sql) if sql.lower() in {name.lower() for name in columns} else F.expr(sql)


def infer_expression_type(table: Table, sql: str) -> DataType:
    """Return the type of the expression `sql` on `table`, without reading any row.

    Raises:
        InputError: `sql` cannot be resolved, or is not computed from a single row.
    """
    return table.infer_type(parse_expression(sql, table.columns))


def parse_condition(table: Table, sql: str) -> Column:
    """Return the condition `sql` on `table` as a column that is false where SQL gives null.

    Raises:
        InputError: `sql` is invalid or not boolean.
    """
    if (data_type := infer_expression_type(table, sql)) != BOOLEAN:
        raise InputError(f"`{sql}` is {data_type}, not a condition. Compare it with something, using = or >.")
    return F.coalesce(parse_expression(sql, table.columns), False)


def union_by_name(tables: Iterable[Table]) -> Table:
    """Return the rows of all `tables`, of which there is at least one. See `Table.union`."""
    first, *others = tables
    return first.union(*others)


def hash_columns(table: Table, names: Iterable[str]) -> Column:
    """Return a 64-bit hash of each row's values in the columns `names`."""
    # Spark's hash rejects maps, so they are hashed as JSON. It skips nulls, so null flags are hashed too.
    map_columns = {
        field.name for field in table.schema if any(isinstance(part, MapType) for part in field.type.walk())
    }
    values = [F.call("to_json", name) if name in map_columns else F.col(name) for name in names]
    return F.xxhash64(0, *values, *(value.is_null() for value in values))


def count_rows_by(table: Table, group_column: ColumnLike) -> dict[Any, int]:
    """Return the row count for each value of `group_column`, which must have few distinct values."""
    return dict(table.count_by(group_column).collect())
