"""Builds a local table from a function that reads one file, and adds the columns that come from the file's path."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from stratagem.engine.files import FILE_COLUMN, ORIGIN_COLUMN, FileSet
from stratagem.engine.local.files.partitions import parse_partition_columns
from stratagem.engine.local.table import LocalTable, translate_unsupported
from stratagem.engine.table import Table
from stratagem.sql.translation.values import UnsupportedSqlError, quote_duckdb_text, to_duckdb_type
from stratagem.sql.types import INTEGER, STRING, DataType, Field, StructType
from stratagem.storage.uris import get_uri_path

if TYPE_CHECKING:
    from stratagem.engine.local.engine import LocalEngine


def scan_files(
    engine: LocalEngine,
    files: FileSet,
    schema: StructType,
    read_file: Callable[[str], Iterator[pa.RecordBatch]],
) -> Table:
    """Return the rows of `files`, which are read in threads when the table is first evaluated.

    Args:
        engine: The engine of the result.
        files: The files to read.
        schema: The columns that the files store.
        read_file: Yields the rows of the file at a URI, with the columns of `schema`.
    """
    check_schema(engine, files, schema)

    def read_files(file_indexes: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for file_index in (index for batch in file_indexes for index in batch["id"].to_pylist()):
            with translate_unsupported(engine):
                for batch in read_file(files.uris[file_index]):
                    buffer = pa.py_buffer(np.full(len(batch), file_index, np.int32))
                    yield batch.append_column(
                        "", pa.Array.from_buffers(pa.int32(), len(batch), [None, buffer])
                    )

    file_indexes = engine.create_range(len(files.uris), min(len(files.uris), engine.database.thread_count))
    rows = file_indexes.map_arrow(read_files, StructType([*schema, Field("", INTEGER)]))
    assert isinstance(rows, LocalTable)
    return add_path_columns(rows, files)


def add_path_columns(rows: LocalTable, files: FileSet) -> Table:
    """Replace the last column of `rows`, an index into `files.uris`, by the partition columns and the file's names.

    A stored column with the name of one of these is replaced in place.
    """
    *stored_columns, (_, file_index) = zip(rows.schema, rows.physical_names, strict=True)
    columns = {field.name.lower(): (field, f"t.{name}") for field, name in stored_columns}
    with translate_unsupported(rows.engine):
        path_columns: list[tuple[Field, Sequence[str | None]]] = [
            *parse_partition_columns(files, rows.engine.timezone),
            (Field(FILE_COLUMN, STRING), [uri.rpartition("/")[2] for uri in files.uris]),
            (Field(ORIGIN_COLUMN, STRING), [quote(get_uri_path(uri)) for uri in files.uris]),
        ]
    for field, values in path_columns:
        columns[field.name.lower()] = field, _build_lookup(values, field.type, f"t.{file_index}")
    fields, expressions = zip(*columns.values(), strict=True)
    return LocalTable.from_select(
        rows.engine, StructType(fields), expressions, f"FROM ({rows.query}) t", rows.views
    )


def check_schema(engine: LocalEngine, files: FileSet, schema: StructType) -> None:
    """Raise the engine's error for unsupported input if names differ only in case, or DuckDB lacks a type."""
    if len({name.lower() for name in schema.names}) < len(schema.names):
        raise engine.build_unsupported_error(f"column names that differ only in case, as in {files.uris[0]}")
    for field in schema:
        try:
            to_duckdb_type(field.type)
        except UnsupportedSqlError as error:
            raise engine.build_unsupported_error(f"{error} of `{field.name}` in {files.uris[0]}") from None


def _build_lookup(values: Sequence[str | None], data_type: DataType, index: str) -> str:
    """Return DuckDB SQL for the element of `values` at the zero-based `index`, cast to `data_type`."""
    literals = ["NULL" if value is None else quote_duckdb_text(value) for value in values]
    if len(set(literals)) == 1:
        return f"CAST({literals[0]} AS {to_duckdb_type(data_type)})"
    return f"CAST([{', '.join(literals)}] AS {to_duckdb_type(data_type)}[])[{index} + 1]"
