"""Intermediate Arrow results, which stay in memory up to a limit and then move to Arrow IPC files."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from threading import Lock

import duckdb
import numpy as np
import pyarrow as pa

from stratagem.engine.local.database import Database
from stratagem.sql.arrow_arrays import from_numpy, to_numpy


class _SpillingBuffer(ABC):
    """Holds record batches of one schema that several threads add, in the order of the calls."""

    def __init__(self, database: Database, schema: pa.Schema) -> None:
        self._database, self._schema = database, schema
        self._batches: list[pa.RecordBatch] = []
        self._byte_count = 0
        self._spill_paths: list[Path] = []
        self._lock = Lock()

    def add(self, batch: pa.RecordBatch) -> None:
        with self._lock:
            self._batches.append(batch)
            # The first counts a shared buffer repeatedly, and the second counts all of a sliced one.
            self._byte_count += min(batch.nbytes, batch.get_total_buffer_size())
            if self._byte_count > self._database.buffer_bytes:
                self._spill()

    @abstractmethod
    def _arrange_batches(self) -> Iterable[pa.RecordBatch]:
        """Return the rows that are in memory as the batches of one spill file."""

    def _spill(self) -> None:
        if not self._spill_paths:
            self._directory = self._database.create_spill_directory()
        path = Path(self._directory.name, str(len(self._spill_paths)))
        with pa.ipc.new_file(str(path), self._schema) as writer:
            for batch in self._arrange_batches():
                writer.write_batch(batch)
        self._spill_paths.append(path)
        self._batches, self._byte_count = [], 0


class ResultBuffer(_SpillingBuffer):
    """Rows that later queries read, any number of times."""

    def create_view(self, cursor: duckdb.DuckDBPyConnection, name: str) -> None:
        # DuckDB knows the row count of a table, unlike that of a stream, and needs it to choose a join's build side.
        # The mapped files are read on demand, and unmapped when the cursor closes.
        spilled_tables = list(map(_map_table, self._spill_paths))
        cursor.register(
            name, pa.concat_tables([*spilled_tables, pa.Table.from_batches(self._batches, self._schema)])
        )

    def _arrange_batches(self) -> Iterable[pa.RecordBatch]:
        return self._batches


class PartitionBuffer(_SpillingBuffer):
    """Rows whose last column is the index of their partition, to be read back one partition at a time."""

    def __init__(self, database: Database, schema: pa.Schema, partition_count: int) -> None:
        super().__init__(database, schema.remove(len(schema) - 1))
        self._partition_count = partition_count
        self._partitions: list[pa.RecordBatch] = []

    def finish(self) -> None:
        """Group the rows that are still in memory. Call it after the last `add`."""
        if self._batches:
            self._partitions, self._batches = list(self._arrange_batches()), []

    def read_partition(self, index: int) -> Iterator[pa.RecordBatch]:
        """Yield the non-empty batches of one partition, without the last column."""
        for path in self._spill_paths:
            with pa.OSFile(str(path)) as file:
                if len(batch := pa.ipc.open_file(file).get_batch(index)):
                    yield batch
        yield from filter(len, self._partitions[index : index + 1])

    def _arrange_batches(self) -> Iterable[pa.RecordBatch]:
        """Return one batch for each partition. As on Spark, an index wraps around, and null is partition 0."""
        rows = pa.concat_batches(self._batches)
        index_column = rows.columns[-1]
        indexes = to_numpy(index_column, np.int32) % self._partition_count
        if index_column.null_count:
            indexes[to_numpy(index_column.is_null(), np.bool_)] = 0
        ends = np.bincount(indexes, minlength=self._partition_count).cumsum()
        # NumPy sorts 16-bit keys by radix.
        order = np.argsort(indexes.astype(np.min_scalar_type(self._partition_count)), kind="stable")
        rows = rows.remove_column(rows.num_columns - 1)
        return (rows.take(from_numpy(row_indexes)) for row_indexes in np.split(order, ends[:-1]))


def _map_table(path: Path) -> pa.Table:
    """Return the rows of an Arrow IPC file without reading them. The mapping lasts as long as the table."""
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).read_all()
