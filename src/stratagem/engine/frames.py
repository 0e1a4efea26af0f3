"""Converts between `Table` and users' data frames: Spark, pandas, Polars and Arrow.

A library is imported only to return its type. If the caller has not imported it, no value can be of that type.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, Literal

import pyarrow as pa

from stratagem.engine.base import Engine
from stratagem.engine.table import Table
from stratagem.errors import InputError, SparkRequiredError
from stratagem.sql.arrow_types import from_arrow_type, to_arrow_type

type FrameType = Literal["spark", "pandas", "polars", "arrow"]

_CLASS_NAMES: list[tuple[FrameType, str, str]] = [
    ("spark", "pyspark.sql", "DataFrame"),
    ("pandas", "pandas", "DataFrame"),
    ("polars", "polars", "DataFrame"),
    ("arrow", "pyarrow", "Table"),
    ("arrow", "pyarrow", "RecordBatch"),
]
_TYPE_SUBSTITUTES = {pa.float16(): pa.float32(), pa.date64(): pa.date32(), pa.uint64(): pa.decimal128(20)}


def get_frame_type(frame: Any) -> FrameType:
    """Return the library that `frame` belongs to.

    Raises:
        InputError: `frame` is not a data frame of any of them.
    """
    for frame_type, module_name, class_name in _CLASS_NAMES:
        if _is_instance(frame, module_name, class_name):
            return frame_type
    raise InputError(
        f"Give a Spark, pandas or Polars DataFrame or an Arrow table, not {type(frame).__name__}."
    )


def is_spark_column(value: Any) -> bool:
    return _is_instance(value, "pyspark.sql", "Column")


def to_table(engine: Engine, frame: Any) -> Table:
    """Return a user's `frame` as a table of `engine`. A Spark DataFrame must belong to the engine's session.

    Raises:
        InputError: `frame` is not a data frame.
        SparkRequiredError: `frame` is a Spark DataFrame, and `engine` is the local one.
    """
    if get_frame_type(frame) != "spark":
        rows = to_arrow_table(frame)
        # Spark cannot create a table whose column names repeat.
        positional_names = [f"c{index}" for index in range(rows.num_columns)]
        return engine.create_table(rows.rename_columns(positional_names)).with_names(rows.column_names)
    from stratagem.engine.spark.engine import SparkEngine

    if not isinstance(engine, SparkEngine):
        raise SparkRequiredError("a Spark DataFrame was given")
    return engine.wrap_frame(frame)


def to_frame(table: Table, frame_type: FrameType) -> Any:
    """Return `table` as a user's data frame. Only a Spark DataFrame is lazy.

    Raises:
        SparkRequiredError: `frame_type` is `spark`, and `table` belongs to the local engine.
    """
    if frame_type == "spark":
        if table.engine.name != "spark":
            raise SparkRequiredError("a Spark DataFrame was requested")
        from stratagem.engine.spark.table import get_frame

        return get_frame(table)
    rows = table.to_arrow()
    if frame_type == "polars":
        return import_module("polars").from_arrow(rows)
    return rows.to_pandas() if frame_type == "pandas" else rows


def append_computed_columns(engine: Engine, frame: Any, compute: Callable[[Table], Table]) -> Any:
    """Return a pandas, Polars or Arrow `frame` with the columns that `compute` appends to it as a table.

    The frame's own columns, row order and pandas index are unchanged, whatever order the engine gives the rows.
    """
    rows = to_arrow_table(frame)
    position_name = "_" * (1 + max(map(len, rows.column_names), default=0))
    # A column with no name cannot be stored, and no expression can refer to it.
    rows = rows.select([index for index, name in enumerate(rows.column_names) if name])
    table = compute(to_table(engine, rows.append_column(position_name, pa.arange(0, len(frame)))))
    new_columns = table.select(*table.columns[rows.num_columns :]).to_arrow()
    new_columns = new_columns.sort_by([(position_name, "ascending")]).remove_column(0)
    match get_frame_type(frame):
        case "pandas":
            return import_module("pandas").concat(
                [frame, new_columns.to_pandas().set_axis(frame.index)], axis=1
            )
        case "polars":
            return frame.hstack(import_module("polars").from_arrow(new_columns))
    result = pa.table(frame)
    return pa.Table.from_arrays(
        [*result.columns, *new_columns.columns], schema=pa.schema([*result.schema, *new_columns.schema])
    )


def to_arrow_table(frame: Any) -> pa.Table:
    """Return a pandas, Polars or Arrow `frame` with types that SQL has. A pandas index is not included."""
    if get_frame_type(frame) == "pandas":
        names = [str(name) for name in frame.columns]
        columns = [_from_pandas(values) for _, values in frame.items()]
    else:
        rows = frame if isinstance(frame, pa.Table | pa.RecordBatch) else frame.to_arrow()
        names, columns = rows.column_names, rows.columns
    return pa.Table.from_arrays([_cast_to_sql_type(values) for values in columns], names)


def _is_instance(value: Any, module_name: str, class_name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def _from_pandas(values: Any) -> pa.Array:
    with suppress(pa.ArrowException, OverflowError, TypeError):
        array = pa.array(values, from_pandas=True)
        value_type = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
        # Arrow stores periods and intervals as ordinals and structs, which no rule could name.
        if not isinstance(value_type, pa.ExtensionType):
            return array
    return pa.array(values.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)


def _cast_to_sql_type(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Convert `values` to a type that SQL has, as a last resort to strings."""
    data_type = values.type
    if pa.types.is_dictionary(data_type):
        return _cast_to_sql_type(values.cast(data_type.value_type))
    if substitute_type := _TYPE_SUBSTITUTES.get(data_type):
        return values.cast(substitute_type)
    if pa.types.is_unsigned_integer(data_type):
        return values.cast(pa.int64())
    if pa.types.is_duration(data_type):
        return values.cast(pa.duration("us"), safe=False)
    try:
        sql_type = from_arrow_type(data_type)
    except TypeError:
        if pa.types.is_decimal(data_type):
            return values.cast(pa.float64())
        return pa.array([None if value is None else str(value) for value in values.to_pylist()], pa.string())
    if sql_type.is_nested and len(values):
        # PySpark fails on a slice of a map column that has nulls.
        values = pa.concat_arrays(values.chunks if isinstance(values, pa.ChunkedArray) else [values])
    return values if data_type == pa.large_string() else values.cast(to_arrow_type(sql_type), safe=False)
