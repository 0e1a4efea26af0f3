"""Writes Arrow data to the store as tables."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from stratagem.engine.table import BatchMapper, Table
from stratagem.sql.arrow_arrays import from_texts
from stratagem.sql.arrow_types import from_arrow_schema
from stratagem.sql.column import Column
from stratagem.sql.types import STRING, StructType
from stratagem.storage.parquet import WriteOptions, write_parquet
from stratagem.storage.staging import StagingArea, open_staging_area
from stratagem.storage.store import Store, TableRef


def get_write_options(schema: pa.Schema) -> WriteOptions:
    """Return the options that give a table's files the encodings and Arrow types of those that Spark writes."""
    return WriteOptions(
        dictionary_columns=[field.name for field in schema if not pa.types.is_floating(field.type)],
        store_arrow_schema=False,
    )


def write_mapped(
    store: Store,
    table: Table,
    mapper: BatchMapper,
    schema: StructType,
    prefix: str,
    partition_count: int | None = None,
    partition_index: Column | None = None,
) -> TableRef:
    """Apply `mapper` to each partition of `table`, and write its output to a new directory of the store.

    Each task writes its own file, so the output rows never pass through the JVM.

    Args:
        store: The store to write to.
        table: The input rows.
        mapper: Maps one partition's batches to output batches.
        schema: The schema that the returned reference records.
        prefix: The parent directory, relative to the store's root.
        partition_count: See `Table.map_arrow`.
        partition_index: See `Table.map_arrow`.
    """
    directory = store.generate_path(prefix)
    with open_staging_area(store) as staging:
        staged_files = table.map_arrow(
            partial(_write_partition, staging, mapper),
            StructType({"file_name": STRING}),
            partition_count,
            partition_index,
        ).collect()
        staging.commit_files(
            store,
            directory,
            {row.file_name: f"part-{index:05}.parquet" for index, row in enumerate(staged_files)},
        )
    store.create_file(f"{directory}/_SUCCESS").close()
    return TableRef(path=directory, columns=schema.to_json())


def _write_partition(
    staging: StagingArea, mapper: BatchMapper, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Write the output of `mapper` to a staged file and yield the file's name, unless there is no output."""
    if output_batches := list(mapper(batches)):
        rows = pa.Table.from_batches(output_batches)
        name, stream = staging.create_file()
        with stream:
            write_parquet(stream, rows.schema, [rows], get_write_options(rows.schema))
        yield pa.RecordBatch.from_arrays([from_texts([name])], ["file_name"])


def write_arrow_table(store: Store, batches: pa.RecordBatchReader, prefix: str) -> TableRef:
    """Write `batches` to a new directory under `prefix`, as `Table.write` does but without an engine."""
    path = store.generate_path(prefix)
    stored_schema = pa.schema(field for field in batches.schema if field.type != pa.null())
    with store.create_file(f"{path}/part-0.parquet") as stream:
        write_parquet(
            stream,
            stored_schema,
            (batch.select(stored_schema.names) for batch in batches),
            get_write_options(stored_schema),
        )
    store.create_file(f"{path}/_SUCCESS").close()
    return TableRef(path=path, columns=from_arrow_schema(batches.schema).to_json())
