"""Registers Python functions of one row, for the unusual values that DuckDB's functions treat differently."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from stratagem.sql.translation.arrow_functions import register_arrow_function

_ARROW_TYPES = {"BOOLEAN": pa.bool_(), "VARCHAR": pa.string(), "VARCHAR[]": pa.list_(pa.string())}


def register_row_function[Function: Callable[..., Any]](
    name: str, result_type: str = "VARCHAR"
) -> Callable[[Function], Function]:
    """Return a decorator for a function that SQL calls as `name`. A row with a null argument gives null."""

    def add_function(function: Function) -> Function:
        @register_arrow_function(name, result_type)
        def map_rows(*columns: pa.ChunkedArray) -> pa.Array:
            rows = zip(*(column.to_pylist() for column in columns), strict=True)
            return pa.array(
                [None if None in row else function(*row) for row in rows], _ARROW_TYPES[result_type]
            )

        return function

    return add_function
