"""Evaluates `Table.map_arrow` in threads."""

from collections.abc import Iterator
from threading import Lock
from typing import TYPE_CHECKING

import duckdb
import pyarrow as pa

from stratagem.engine.local.buffers import PartitionBuffer, ResultBuffer
from stratagem.engine.local.threads import consume_in_threads
from stratagem.engine.table import BatchMapper
from stratagem.sql.arrow_arrays import from_numpy
from stratagem.sql.arrow_types import cast_batch, to_arrow_schema
from stratagem.sql.hashing import compute_seeded_xxhash64

if TYPE_CHECKING:
    from stratagem.engine.local.table import LocalTable


class MappedRows:
    """The output of a mapper, which is computed on its first successful read and then kept.

    Args:
        source: The mapper's input.
        mapper: See `Table.map_arrow`.
        physical_schema: The schema of the view.
        partition_count: The number of calls of `mapper`, or None for one in each thread.
        is_indexed: Whether the last column of `source` is each row's partition index.
    """

    def __init__(
        self,
        source: LocalTable,
        mapper: BatchMapper,
        physical_schema: pa.Schema,
        partition_count: int | None,
        *,
        is_indexed: bool,
    ) -> None:
        self._source, self._mapper, self._physical_schema = source, mapper, physical_schema
        self._partition_count, self._is_indexed = partition_count, is_indexed
        self._result: ResultBuffer | None = None
        self._lock = Lock()

    def create_view(self, cursor: duckdb.DuckDBPyConnection, name: str) -> None:
        with self._lock:
            self._result = self._result or self._compute_result()
        self._result.create_view(cursor, name)

    def _compute_result(self) -> ResultBuffer:
        database = self._source.engine.database
        result = ResultBuffer(database, self._physical_schema)
        partition_count = self._partition_count or database.thread_count

        def map_partition(batches: Iterator[pa.RecordBatch]) -> None:
            for batch in self._mapper(batches):
                result.add(cast_batch(batch, self._physical_schema))

        with self._source.stream_batches() as batches:
            if not self._is_indexed:
                consume_in_threads(batches, map_partition, partition_count)
                return result
            partitions = PartitionBuffer(database, to_arrow_schema(self._source.schema), partition_count)
            for batch in batches:
                partitions.add(batch)
        partitions.finish()

        def map_partitions(indexes: Iterator[int]) -> None:
            for index in indexes:
                map_partition(partitions.read_partition(index))

        consume_in_threads(range(partition_count), map_partitions, database.thread_count)
        return result


def append_hash(column_count: int, seed: int, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield each batch's first `column_count` columns, and the hash of its other columns under `seed`."""
    for batch in batches:
        hashes = compute_seeded_xxhash64(batch.columns[column_count:], len(batch), seed)
        yield batch.select(range(column_count)).append_column("hash", from_numpy(hashes))
