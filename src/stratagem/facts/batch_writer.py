"""Writes facts as a batch that is bucketed by slot and sorted by user and time.

Spark's own shuffle, sort and Parquet writer process one row at a time, and take twice as long. Here each task
spills its rows by bucket in Arrow format, and a second set of tasks sorts and writes one bucket at a time.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stratagem.engine.table import Table
from stratagem.facts.batches import (
    ID,
    ROW_GROUP_SIZE,
    SLOT,
    SLOT_COUNT,
    TIME,
    USER,
    choose_bucket_count,
    compute_slot,
)
from stratagem.sql import functions as F
from stratagem.sql.arrow_arrays import from_numpy, from_texts, to_numpy
from stratagem.sql.types import (
    INTEGER,
    LONG,
    STRING,
    VOID,
    StructType,
)
from stratagem.storage.batches import Batch, SlotFile
from stratagem.storage.parquet import WriteOptions, write_parquet
from stratagem.storage.staging import StagingArea, open_staging_area
from stratagem.storage.store import Store, TableRef

_WRITTEN_FILE_SCHEMA = StructType(
    {"staged_name": STRING, "first_slot": INTEGER, "last_slot": INTEGER, "row_count": LONG}
)


def write_sorted(
    store: Store, facts: Table, estimated_rows: int, prefix: str, capture_number: int | None = None
) -> Batch:
    """Write `facts` as a new batch, sorted by slot, user and time.

    Args:
        store: The destination store.
        facts: Rows with at least the `USER` and `TIME` columns.
        estimated_rows: The approximate row count, which determines the number of buckets.
        prefix: The store path under which the batch's directory is created.
        capture_number: If given, rows with no `ID` get one that is unique to this capture.
    """
    facts = facts.with_column(SLOT, compute_slot(F.col(USER)))
    stored_rows = facts.drop(*(field.name for field in facts.schema if field.type == VOID))
    directory = store.generate_path(prefix)
    with open_staging_area(store) as staging:
        writer = _BucketWriter(
            staging, choose_bucket_count(estimated_rows), capture_number, facts.engine.task_buffer_bytes
        )
        if writer.bucket_count == 1:
            written_files = stored_rows.map_arrow(writer.write_bucket, _WRITTEN_FILE_SCHEMA, 1).collect()
        else:
            spills = stored_rows.map_arrow(
                writer.spill_batches, StructType({"staged_name": STRING})
            ).collect()
            engine, spill_names = facts.engine, [name for (name,) in spills]
            buckets = engine.create_range(writer.bucket_count, engine.choose_task_count(writer.bucket_count))
            written_files = buckets.map_arrow(
                partial(writer.write_spilled, spill_names), _WRITTEN_FILE_SCHEMA
            ).collect()
        file_names = {
            file.staged_name: f"part-{file.first_slot * writer.bucket_count // SLOT_COUNT:05}.parquet"
            for file in written_files
        }
        staging.commit_files(store, directory, file_names)
    if capture_number is not None and ID not in facts.columns:
        facts = facts.with_column(ID, F.lit(None).cast(LONG))
    files = tuple(
        SlotFile(
            path=f"{directory}/{file_names[file.staged_name]}",
            first=file.first_slot,
            last=file.last_slot,
            rows=file.row_count,
        )
        for file in written_files
    )
    return Batch(table=TableRef(path=directory, columns=facts.schema.to_json()), files=files)


@dataclass(frozen=True)
class _BucketWriter:
    """The functions that the engine's tasks run to write one batch."""

    staging: StagingArea
    bucket_count: int
    capture_number: int | None
    spill_bytes: int

    def spill_batches(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Write Arrow files in which record batch n holds bucket n, and yield their names.

        Only the files that a finished task names are read, so a failed attempt adds no rows.
        """
        for rows in _iter_spill_chunks(batches, self.spill_bytes):
            bucket_indices = (to_numpy(rows[SLOT], np.int32) // (SLOT_COUNT // self.bucket_count)).astype(
                np.uint16
            )
            bucket_ends = np.bincount(bucket_indices, minlength=self.bucket_count).cumsum()
            name, stream = self.staging.create_file()
            with stream, pa.ipc.new_file(stream, rows.schema) as writer:
                for row_indices in np.split(np.argsort(bucket_indices, kind="stable"), bucket_ends[:-1]):
                    writer.write_batch(rows.take(from_numpy(row_indices)))
            yield pa.record_batch({"staged_name": from_texts([name])})

    def write_spilled(
        self, spill_names: Sequence[str], buckets: Iterable[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        """Collect each bucket in the `id` column of `buckets` from all spill files, and write it."""

        def read_bucket(spill_name: str, bucket: int) -> pa.RecordBatch:
            with self.staging.open_file(spill_name) as file:
                return pa.ipc.open_file(file).get_batch(bucket)

        for bucket in (number for batch in buckets for number in batch["id"].to_pylist()):
            yield from self.write_bucket(
                [read_bucket(spill_name, bucket) for spill_name in spill_names], bucket
            )

    def write_bucket(self, batches: Iterable[pa.RecordBatch], bucket: int = 0) -> Iterator[pa.RecordBatch]:
        """Sort one bucket's rows, write them to a staged Parquet file, and yield a row that describes it."""
        if not (batches := [batch for batch in batches if len(batch)]):
            return
        rows = _sort_facts(pa.Table.from_batches(batches).combine_chunks())
        if self.capture_number is not None:
            new_ids = from_numpy(np.arange(len(rows)) + (self.capture_number << 45 | bucket << 31))
            ids = pc.coalesce(rows[ID], new_ids) if ID in rows.column_names else new_ids
            rows = rows.select([name for name in rows.column_names if name != ID]).append_column(ID, ids)
        options = WriteOptions(
            row_group_size=ROW_GROUP_SIZE,
            dictionary_columns=[
                field.name
                for field in rows.schema
                if field.name != ID and not pa.types.is_timestamp(field.type)
            ],
            delta_columns=[ID] if ID in rows.column_names else [],
            statistics_columns=[SLOT, TIME],
            store_arrow_schema=False,
        )
        name, stream = self.staging.create_file()
        with stream:
            write_parquet(stream, rows.schema, [rows], options)
        yield pa.record_batch(
            {
                "staged_name": from_texts([name]),
                "first_slot": rows[SLOT][:1].combine_chunks(),
                "last_slot": rows[SLOT][-1:].combine_chunks(),
                "row_count": from_numpy(np.array([len(rows)], np.int64)),
            }
        )


def _iter_spill_chunks(batches: Iterable[pa.RecordBatch], chunk_bytes: int) -> Iterator[pa.RecordBatch]:
    """Yield `batches` concatenated into chunks of about `chunk_bytes`."""
    pending_batches, byte_count = [], 0
    for batch in batches:
        pending_batches.append(batch)
        if (byte_count := byte_count + batch.get_total_buffer_size()) > chunk_bytes:
            # The parts are released before the caller copies the chunk.
            chunk, pending_batches, byte_count = pa.concat_batches(pending_batches), [], 0
            yield chunk
    if pending_batches:
        yield pa.concat_batches(pending_batches)


def _sort_facts(rows: pa.Table) -> pa.Table:
    """Return `rows` sorted by slot, user and time, which are packed into one 64-bit sort key.

    If the key has too few bits for the time, its lowest bits are dropped, and readers restore the exact order.
    """
    users = rows[USER].combine_chunks().dictionary_encode()
    codes = to_numpy(users.indices, np.int32)
    slots = np.empty(len(users.dictionary), np.int32)
    slots[codes] = to_numpy(rows[SLOT], np.int32)
    user_order = np.argsort(slots, kind="stable")
    user_ranks = user_order.argsort()[codes]
    times = to_numpy(rows[TIME], np.int64)
    times, time_bits = times - times.min(), 63 - len(user_order).bit_length()
    order = np.argsort(user_ranks << time_bits | times >> max(0, int(times.max()).bit_length() - time_bits))
    # Readers number the users in dictionary order.
    users = pa.DictionaryArray.from_arrays(
        from_numpy(user_ranks.astype(np.int32)), users.dictionary.take(from_numpy(user_order))
    )
    return rows.set_column(rows.column_names.index(USER), USER, users).take(from_numpy(order))
