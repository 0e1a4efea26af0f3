"""Finds and removes rows in the store's files, in place, so that every path that users have remains valid.

This is the one exception to immutable files. It needs the store's exclusive lock, and is idempotent.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from stratagem.engine.base import Engine
from stratagem.engine.table import Table
from stratagem.sql.arrow_arrays import from_numpy, from_texts
from stratagem.sql.arrow_types import cast_batch, to_arrow_schema
from stratagem.sql.types import LONG, STRING, VOID, Field, StructType
from stratagem.storage.parquet import MAX_ROW_GROUP_SIZE, ParquetReader, WriteOptions, write_parquet
from stratagem.storage.staging import StagingArea, open_staging_area
from stratagem.storage.store import Store

FILE_INDEX = "__file_index"
ROW_INDEX = "__row_index"

_FILES_PER_TASK = 20
_MAX_STAGED_FILES = 200
"""Limits the extra disk space, since each staged file exists beside the file that it replaces."""


@dataclass(frozen=True)
class RowSearch:
    """Selects rows of one Parquet file."""

    file: str
    """Relative to the store."""
    column: str | None
    """The column to compare with `values`. If it is None, `values` are row indexes in the file."""
    values: Sequence[Any]
    counted_values: Sequence[Any] = ()
    """Those of `values` whose rows are included in `RowSearchResult.counts`."""
    group_column: str | None = None
    """The column by whose values those rows are counted."""
    should_list_values: bool = False
    """Whether to fill `RowSearchResult.values`."""


class RowSearchResult(BaseModel):
    row_count: int
    counts: list[tuple[Any, int]]
    """The number of rows that have one of `counted_values`, for each value of `group_column`."""
    values: list[str]
    """The searched values that occur in the file."""


def find_rows(engine: Engine, store: Store, searches: Sequence[RowSearch]) -> list[RowSearchResult]:
    """Run `searches`, which must each have a `column`, and return their results in the same order."""
    results = _map_in_tasks(engine, partial(_search_file, store), searches)
    return list(map(RowSearchResult.model_validate_json, results))


def read_indexed_rows(engine: Engine, store: Store, files: Sequence[str], schema: StructType) -> Table:
    """Return the columns `schema` of the Parquet `files`, with each row's `FILE_INDEX` and `ROW_INDEX`.

    `FILE_INDEX` is an index of `files`, and `ROW_INDEX` is what a `RowSearch` without a column selects by.
    """
    indexes = [Field(FILE_INDEX, LONG), Field(ROW_INDEX, LONG)]
    stored_schema = StructType([*(field for field in schema if field.type != VOID), *indexes])
    mapper = partial(_iter_indexed_rows, store, files, to_arrow_schema(stored_schema))
    rows = _create_file_indexes(engine, len(files)).map_arrow(mapper, stored_schema)
    return rows.cast_to_schema(StructType([*schema, *indexes]))


def erase_rows(engine: Engine, store: Store, searches: Sequence[RowSearch]) -> None:
    """Remove the rows that `searches` select. Each file is replaced atomically."""
    for start in range(0, len(searches), _MAX_STAGED_FILES):
        chunk = searches[start : start + _MAX_STAGED_FILES]
        with open_staging_area(store) as staging:
            staged_names = _map_in_tasks(engine, partial(_rewrite_without_matches, store, staging), chunk)
            for search, staged_name in zip(chunk, staged_names, strict=True):
                filesystem, path = store.resolve_path(search.file)
                directory, _, name = path.rpartition("/")
                # Spark would check the new file against the old one's checksum.
                if filesystem.get_file_info(checksum_path := f"{directory}/.{name}.crc").is_file:
                    filesystem.delete_file(checksum_path)
                filesystem.move(staging.scratch.resolve_path(staged_name)[1], path)


def _iter_indexed_rows(
    store: Store, files: Sequence[str], schema: pa.Schema, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Yield the rows of the files whose indexes are in `batches`. The last two fields of `schema` are indexes."""
    names = schema.names[:-2]
    for file_index in (index for batch in batches for index in batch["id"].to_pylist()):
        with ParquetReader(store.resolve_path(files[file_index])) as reader:
            offset = 0
            for group_index in range(reader.row_group_count):
                rows = reader.read_rows(names, row_groups=[group_index]).select(names)
                row_indexes = pa.arange(offset, offset + len(rows))
                offset += len(rows)
                columns = [*rows.columns, from_numpy(np.full(len(rows), file_index)), row_indexes]
                for batch in pa.table(columns, schema.names).to_batches():
                    yield cast_batch(batch, schema)


def _search_file(store: Store, search: RowSearch) -> str:
    """Return the `RowSearchResult` of `search` as JSON."""
    with ParquetReader(store.resolve_path(search.file)) as reader:
        rows = reader.read_rows(
            [name for name in (search.column, search.group_column) if name and name in reader.schema.names]
        )
    rows = rows.filter(_match_values(rows[search.column], search.values))
    group_keys = (
        rows[search.group_column]
        if search.group_column in rows.column_names
        else pa.nulls(len(rows), pa.int8())
    )
    if pa.types.is_timestamp(group_keys.type):
        # The result is JSON text anyway, and converting a zoned timestamp to Python imports pandas.
        group_keys = group_keys.cast(pa.string())
    counts = pc.value_counts(group_keys.filter(_match_values(rows[search.column], search.counted_values)))
    return RowSearchResult(
        row_count=len(rows),
        counts=[(count["values"], count["counts"]) for count in counts.to_pylist()],
        values=rows[search.column].unique().to_pylist() if search.should_list_values else [],
    ).model_dump_json()


def _rewrite_without_matches(store: Store, staging: StagingArea, search: RowSearch) -> str:
    """Stage a copy of the file without the rows of `search`, and return the staged name.

    The other rows keep their order and their row groups, by whose statistics readers find a user.
    """
    name, stream = staging.create_file()
    with stream, ParquetReader(store.resolve_path(search.file)) as reader:
        options = WriteOptions(row_group_size=MAX_ROW_GROUP_SIZE, store_arrow_schema=False)
        write_parquet(stream, reader.schema, _iter_unmatched_rows(reader, search), options)
    return name


def _iter_unmatched_rows(reader: ParquetReader, search: RowSearch) -> Iterator[pa.Table]:
    """Yield the rows of each row group that do not match `search`, skipping groups that become empty."""
    offset = 0
    for index in range(reader.row_group_count):
        rows = reader.read_rows(row_groups=[index])
        values = rows[search.column] if search.column else pa.arange(offset, offset + len(rows))
        if remaining_rows := rows.filter(pc.invert(_match_values(values, search.values))):
            yield remaining_rows
        offset += len(rows)


def _match_values(column: pa.Array, values: Sequence[Any]) -> pa.Array:
    is_integer = pa.types.is_integer(column.type)
    value_set = from_numpy(np.array(values, np.int64)) if is_integer else from_texts(values)
    return pc.is_in(column, value_set.cast(column.type))


def _map_in_tasks(
    engine: Engine, function: Callable[[RowSearch], str], searches: Sequence[RowSearch]
) -> list[str]:
    """Apply `function` to each of `searches` in the engine's tasks, and return the results in the same order."""
    rows = _create_file_indexes(engine, len(searches)).map_arrow(
        partial(_run_searches, function, searches), StructType({"id": LONG, "result": STRING})
    )
    return [row.result for row in sorted(rows.collect())]


def _create_file_indexes(engine: Engine, file_count: int) -> Table:
    return engine.create_range(file_count, max(2, file_count // _FILES_PER_TASK))


def _run_searches(
    function: Callable[[RowSearch], str], searches: Sequence[RowSearch], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        results = [function(searches[index]) for index in batch["id"].to_pylist()]
        yield batch.append_column("result", from_texts(results))
