"""The storage layout of facts: immutable batches, sorted by user and time, with a range of slots in each file.

A user's slot is the top 16 bits of the hash of the id. A small batch is one file and a large batch is many, so a
reader takes a range of slots and finds its rows in any batch from the row group statistics.
"""

from collections.abc import Sequence

import pyarrow as pa
from pyarrow.fs import FileSelector

from stratagem.engine.table import Table
from stratagem.sources.entity_key import EntityKey
from stratagem.sql import functions as F
from stratagem.sql.column import Column
from stratagem.sql.types import (
    INTEGER,
)
from stratagem.storage.batches import Batch, SlotFile
from stratagem.storage.parquet import ParquetReader
from stratagem.storage.store import Store

USER, TIME, SLOT = "__user", "__time", "__slot"
KNOWN_AT = "__known"
"""The source's `known_at`, if it has one."""
ARRIVED_AT = "__arrived"
"""For a late row, the last instant before the frontier of the capture that found it."""
ID = "__id"
RETRACTED_AT = "__retracted"
"""Marks the row as a retraction: the fact with the same `ID` vanished from the source at this instant."""
VISIBLE_UNTIL = "__until"
"""The last instant at which the fact is visible. It is derived from the retractions, never stored."""

SLOT_COUNT = 2**16
_MAX_BUCKETS = 2**14
_ROWS_PER_BUCKET = 1_000_000
ROW_GROUP_SIZE = 2**18


def compute_slot(entity_ids: Column) -> Column:
    """Return the slot of each normalised id, from 0 to `SLOT_COUNT - 1`."""
    return F.call("shiftrightunsigned", EntityKey.hash_ids(entity_ids), 48).cast(INTEGER)


def choose_bucket_count(row_count: int) -> int:
    """Return the bucket count for a table. It is a power of two, so the buckets of any two tables nest."""
    return min(_MAX_BUCKETS, 1 << (max(row_count - 1, 0) // _ROWS_PER_BUCKET).bit_length())


def write_batch(store: Store, facts: Table, prefix: str) -> Batch:
    """Write `facts` to a new directory under `prefix`. They must come from other batches, and so be sorted."""
    table = facts.write(store, prefix, ROW_GROUP_SIZE)
    filesystem, directory = store.resolve_path(table.path)
    files = []
    for info in filesystem.get_file_info(FileSelector(directory)):
        if info.extension != "parquet":
            continue
        with ParquetReader((filesystem, info.path)) as reader:
            if bounds := reader.get_row_group_bounds(SLOT):
                first_slot, last_slot = min(low for low, _ in bounds), max(high for _, high in bounds)
                path = f"{table.path}/{info.base_name}"
                files.append(SlotFile(path=path, first=first_slot, last=last_slot, rows=reader.row_count))
    return Batch(table=table, files=tuple(sorted(files, key=lambda file: file.path)))


def read_slots(
    store: Store, files: Sequence[SlotFile], slots: range, since_us: int, columns: Sequence[str]
) -> list[pa.Table]:
    """Return a table for each of `files` that overlaps `slots`. `USER` is dictionary-encoded.

    Whole row groups are read, so the tables may also have rows of other slots and earlier times.

    Args:
        store: The store that holds `files`.
        files: The files of one or more batches.
        slots: The slots whose rows are required.
        since_us: The earliest required time, in microseconds since the epoch.
        columns: The columns to read. Those that a file lacks are omitted from its table.
    """
    tables = []
    for file in files:
        if file.first < slots.stop and file.last >= slots.start:
            with ParquetReader(store.resolve_path(file.path), dictionary_columns=[USER]) as reader:
                bounds = zip(
                    reader.get_row_group_bounds(SLOT), reader.get_row_group_bounds(TIME), strict=True
                )
                row_groups = [
                    index
                    for index, ((first_slot, last_slot), (_, last_time_us)) in enumerate(bounds)
                    if first_slot < slots.stop and last_slot >= slots.start and last_time_us >= since_us
                ]
                stored_columns = [name for name in columns if name in reader.schema.names]
                tables.append(reader.read_rows(stored_columns, row_groups=row_groups, use_threads=False))
    return tables
