"""Functions that translated SQL calls and DuckDB lacks. The local engine registers them as Arrow UDFs."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from stratagem.sql.hashing import compute_xxhash64

type ArrowFunction = Callable[..., pa.Array]

ARROW_FUNCTIONS: dict[str, tuple[ArrowFunction, str]] = {}
"""Each function and its DuckDB result type, by its name in SQL."""


def register_arrow_function(name: str, result_type: str) -> Callable[[ArrowFunction], ArrowFunction]:
    """Return a decorator for a function that translated SQL calls as `name`.

    It receives one `ChunkedArray` for each argument, nulls included, and returns the DuckDB type `result_type`.
    """

    def add_function(function: ArrowFunction) -> ArrowFunction:
        ARROW_FUNCTIONS[name] = function, result_type
        return function

    return add_function


def map_rows(
    function: Callable[..., Any], columns: Sequence[pa.ChunkedArray], result_type: pa.DataType
) -> pa.Array:
    """Return `function` of each row of `columns`, or null if the row has a null. This is slow: use it for rare rows."""
    rows = zip(*(column.to_pylist() for column in columns), strict=True)
    return pa.array([None if None in row else function(*row) for row in rows], result_type)


@register_arrow_function("spark_xxhash64", "BIGINT")
def hash_arguments(*columns: pa.ChunkedArray) -> pa.Array:
    hashes = compute_xxhash64(*columns)
    return pa.Array.from_buffers(pa.int64(), len(hashes), [None, pa.py_buffer(hashes)])
