"""Writes a stream of record batches as a directory of Parquet files, one for each thread."""

from collections.abc import Iterator
from itertools import chain, count

import pyarrow as pa

from stratagem.engine.arrow import get_write_options
from stratagem.engine.local.threads import consume_in_threads
from stratagem.storage.parquet import write_parquet
from stratagem.storage.store import Store

_DEFAULT_CHUNK_ROW_COUNT = 2**18


def write_directory(
    store: Store,
    path: str,
    schema: pa.Schema,
    batches: Iterator[pa.RecordBatch],
    row_group_size: int | None,
    thread_count: int,
) -> None:
    """Write `batches` to at least one file in the directory `path`. Each row group holds consecutive rows."""
    file_numbers = count()
    options = get_write_options(schema)

    def write_file(chunks: Iterator[pa.Table]) -> None:
        if (first_chunk := next(chunks, None)) is not None:
            with store.create_file(f"{path}/part-{next(file_numbers):05}.parquet") as stream:
                write_parquet(stream, schema, chain([first_chunk], chunks), options)

    chunks = _iter_chunks(batches, schema, row_group_size or _DEFAULT_CHUNK_ROW_COUNT)
    consume_in_threads(chunks, write_file, thread_count)


def _iter_chunks(batches: Iterator[pa.RecordBatch], schema: pa.Schema, row_count: int) -> Iterator[pa.Table]:
    """Yield `batches` in tables of exactly `row_count` rows, except the last. There is always at least one."""
    pending = pa.Table.from_batches([], schema)
    for batch in batches:
        pending = pa.Table.from_batches([*pending.to_batches(), batch], schema)
        while len(pending) > row_count:
            yield pending[:row_count]
            pending = pending[row_count:]
    yield pending
