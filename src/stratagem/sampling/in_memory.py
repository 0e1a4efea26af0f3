"""Supports sampling pandas, Polars and Arrow tables.

The engine receives a converted copy and returns row positions, so the sampled rows keep their original values and
types.
"""

from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from typing import Any

import numpy as np
import pyarrow as pa

from stratagem.arrays import IntArray
from stratagem.engine.base import Engine
from stratagem.engine.frames import get_frame_type, to_arrow_table
from stratagem.engine.table import Table
from stratagem.sql.arrow_arrays import from_numpy, to_numpy

WEIGHT_COLUMN = "sample_weight"


def to_numbered_table(engine: Engine, frame: Any) -> Table:
    """Return a pandas, Polars or Arrow `frame` as a table, with an extra last column of row positions."""
    rows = to_arrow_table(frame)
    return restore_column_names(engine.create_table(_number_rows(rows, 0, len(frame))), rows.column_names)


def add_row_numbers(rows: pa.RecordBatchReader) -> pa.RecordBatchReader:
    """Return `rows` with SQL's types, generated column names and an extra last column of row positions.

    After an engine has read the result, `restore_column_names` restores the original names.
    """

    def iter_batches() -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in rows:
            yield from _number_rows(to_arrow_table(batch), start, start := start + len(batch)).to_batches()

    schema = _number_rows(to_arrow_table(pa.Table.from_batches([], rows.schema)), 0, 0).schema
    return pa.RecordBatchReader.from_batches(schema, iter_batches())


def restore_column_names(table: Table, names: Sequence[str]) -> Table:
    """Rename the columns to `names`, and give the last one, of row positions, a name that is longer than any."""
    return table.with_names([*names, "_" * (1 + max(map(len, names), default=0))])


def find_weight_index(names: Iterable[Any]) -> int | None:
    """Return the index of `sample_weight` in `names`, ignoring case, or None."""
    return next((index for index, name in enumerate(names) if str(name).lower() == WEIGHT_COLUMN), None)


def select_weighted_rows(frame: Any, positions: IntArray, weights: pa.ChunkedArray) -> Any:
    """Return the rows of `frame` at `positions`, with `weights` as `sample_weight`, replacing any such column."""
    frame_type = get_frame_type(frame)
    names = frame.column_names if frame_type == "arrow" else frame.columns
    existing_index = find_weight_index(names)
    weight_index = len(names) if existing_index is None else existing_index
    other_indices = [index for index in range(len(names)) if index != existing_index]
    if frame_type == "pandas":
        rows = frame.iloc[positions, other_indices].copy()
        rows.insert(weight_index, WEIGHT_COLUMN, weights.to_numpy())
        return rows
    if frame_type == "polars":
        weight_series = import_module("polars").Series(WEIGHT_COLUMN, to_numpy(weights, np.float64))
        return frame[:, other_indices][positions].insert_column(weight_index, weight_series)
    return (
        frame.select(other_indices)
        .take(from_numpy(positions))
        .add_column(weight_index, WEIGHT_COLUMN, weights.combine_chunks())
    )


def _number_rows(rows: pa.Table, start: int, stop: int) -> pa.Table:
    arrays = [*rows.columns, pa.arange(start, stop)]
    return pa.Table.from_arrays(arrays, [f"c{index}" for index in range(len(arrays))])
