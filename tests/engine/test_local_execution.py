"""The local engine's buffers, threads and Arrow functions."""

import signal
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from xxhash import xxh64_intdigest

from stratagem.engine.local.database import Database
from stratagem.engine.local.threads import consume_in_threads
from stratagem.sql import functions as F
from stratagem.sql.hashing import compute_xxhash64
from stratagem.sql.types import INTEGER, LONG, StructType
from stratagem.storage.store import Store


@pytest.fixture(params=[2**30, 2000, 0], ids=["in memory", "partly spilled", "spilled"])
def buffer_bytes(request, monkeypatch):
    monkeypatch.setattr(Database, "buffer_bytes", request.param)
    monkeypatch.setattr("stratagem.engine.local.database.BATCH_ROW_COUNT", 7)
    return request.param


@pytest.fixture
def rows():
    values = {
        "text": "é",
        "nothing": None,
        "decimal": Decimal("1.5"),
        "instant": datetime(2024, 1, 1, tzinfo=UTC),
        "duration": timedelta(1, 2, 3),
        "nested": [{"a": None, "b": [1.5]}, None],
    }
    return pa.Table.from_pylist([{"id": index, **(values if index % 3 == 0 else {})} for index in range(100)])


def list_spill_files(engine):
    return list(engine.database._spill_directory.path.glob("tmp*/*"))


def test_a_persisted_table_keeps_its_rows_and_order(local_engine, buffer_bytes, rows):
    table = local_engine.create_table(rows).order_by(F.col("id").desc()).persist()
    assert table.to_arrow().to_pylist() == rows.to_pylist()[::-1]
    assert bool(list_spill_files(local_engine)) == (buffer_bytes < 2**30)
    low_ids = table.where(F.col("id") < 10).select("id")
    assert table.join(low_ids, ["id"], "anti").union(table).count() == 190
    assert len(table.limit(1).collect()) == 1
    del table, low_ids
    assert not list_spill_files(local_engine)


def test_each_partition_gets_exactly_its_rows(local_engine, buffer_bytes, rows):
    partitions = []

    def record_partition(batches):
        partitions.append([row for batch in batches for row in batch.to_pylist()])
        yield from ()

    index = (F.col("id") % 3).cast(INTEGER)
    assert (
        local_engine.create_table(rows)
        .map_arrow(record_partition, StructType({"a": LONG}), 4, index)
        .is_empty()
    )
    expected = [[], *(rows.to_pylist()[start::3] for start in range(3))]
    assert sorted(partitions, key=repr) == sorted(expected, key=repr)


def test_concurrent_reads_call_the_mapper_once(local_engine):
    calls = []

    def record_call(batches):
        calls.append(None)
        return batches

    table = local_engine.create_range(10).map_arrow(record_call, StructType({"id": LONG}), 1)
    assert local_engine.database
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: table.count(), range(4))) == [10] * 4
    assert len(calls) == 1


@pytest.mark.parametrize("partition_count", [None, 4])
def test_a_mappers_error_is_raised_and_leaves_no_partial_result(local_engine, partition_count):
    errors = [KeyError("first call")]

    def fail_once(batches):
        for batch in batches:
            yield batch
            if errors:
                raise errors[0]

    table = local_engine.create_range(500_000, partition_count).map_arrow(fail_once, StructType({"id": LONG}))
    with pytest.raises(KeyError, match="first call"):
        table.count()
    errors.clear()
    assert table.count() == 500_000


def test_an_interrupt_stops_the_mappers_and_leaves_the_engine_usable(local_engine):
    first_call = threading.Lock()

    def interrupt_caller(batches):
        for _ in batches:
            if first_call.acquire(blocking=False):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        yield from ()

    with pytest.raises(KeyboardInterrupt):
        local_engine.create_range(10**15).map_arrow(interrupt_caller, StructType({"id": LONG})).count()
    assert local_engine.create_range(3).count() == 3


def test_a_failure_cancels_the_other_consumers_instead_of_ending_their_input():
    barrier, outcomes = threading.Barrier(2), []

    def consume(items):
        if barrier.wait() == 0:
            raise KeyError
        try:
            outcomes.append(sum(items))
        except CancelledError:
            outcomes.append("cancelled")

    with pytest.raises(KeyError):
        consume_in_threads(range(10**15), consume, 2)
    assert outcomes == ["cancelled"]


@pytest.mark.parametrize("origin", ["arrow", "local store", "remote store"])
@pytest.mark.parametrize(
    ("condition", "expected"), [("x > 5", 1), ("x < 5", 2), ("x >= 2", 2), ("x != 1", 2)]
)
def test_a_filter_on_a_scan_orders_nan_last(local_engine, tmp_path, monkeypatch, origin, condition, expected):
    table = local_engine.create_table(pa.table({"x": [1.0, 2.0, float("nan"), None]}))
    if origin != "arrow":
        monkeypatch.setattr("stratagem.engine.local.scans.is_local", lambda _: origin == "local store")
        table = table.checkpoint(Store(str(tmp_path)), "rows")
    assert table.where(F.expr(condition)).count() == expected


def test_row_groups_hold_consecutive_rows(local_engine, tmp_path):
    ref = local_engine.create_range(250).write(Store(str(tmp_path)), "rows", row_group_size=100)
    files = map(pq.ParquetFile, (tmp_path / ref.path).glob("*.parquet"))
    groups = [
        file.read_row_group(index)["id"].to_pylist() for file in files for index in range(file.num_row_groups)
    ]
    assert sorted(groups) == [list(range(start, min(start + 100, 250))) for start in (0, 100, 200)]


def test_only_scans_filters_and_projections_are_read_again(local_engine):
    table = local_engine.create_range(9).where(F.col("id") > 1).with_column("odd", F.col("id") % 2)
    assert table.ensure_repeatable_reads() is table
    numbered = table.with_column("number", F.row_number().over([], ["odd"]))
    for other in table.limit(3), table.count_by("odd"), numbered:
        assert other.ensure_repeatable_reads() is not other


def test_a_projection_reads_only_its_inputs_and_keeps_the_row_order(local_engine):
    table = local_engine.create_table(pa.table({"unread": ["x"], "a": [1], "absent": [1]}))
    projection = table.compile_projection([F.expr("coalesce(absent, a * 2)").alias("b")])
    rows = pa.Table.from_batches(pa.table({"a": range(300_000)}).to_batches(1000))
    assert projection.input_names == ["a", "absent"]
    assert projection.evaluate(rows).to_pydict() == {"b": list(range(0, 600_000, 2))}
    assert len(table.compile_projection([F.lit(1).alias("one")]).evaluate(rows)) == 300_000


@pytest.mark.parametrize("max_length", [0, 31, 40])
def test_large_arrays_of_bytes_hash_as_single_values_do(max_length):
    values = [bytes(range(index % 200, index % 200 + index % (max_length + 1))) for index in range(5000)]
    array = pa.array(values)[3:]
    expected = [xxh64_intdigest(value, xxh64_intdigest(value, 42)) for value in values[3:]]
    assert compute_xxhash64(array, array).view("uint64").tolist() == expected
